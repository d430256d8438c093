"""What FSDP needs beyond what Trainer and accelerate do."""

from typing import Any

import torch
from accelerate import Accelerator, DistributedType, FullyShardedDataParallelPlugin
from torch import Tensor, nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy
from torch.distributed.tensor import DTensor
from transformers import TrainingArguments


def shard_on_cpus_too(accelerator: Accelerator, arguments: TrainingArguments) -> None:
    """Turn FSDP on for CPUs, where accelerate would silently run DDP, though torch can shard over gloo."""
    if arguments.fsdp and accelerator.distributed_type == DistributedType.MULTI_CPU:
        plugin = FullyShardedDataParallelPlugin(**arguments.fsdp_plugin_args)
        if accelerator.mixed_precision != "no":
            plugin.set_mixed_precision(accelerator.mixed_precision)
        accelerator.state.fsdp_plugin = plugin
        accelerator.state.distributed_type = DistributedType.FSDP


def keep_sums_exact(accelerator: Accelerator) -> None:
    """Stop accelerate from rounding the inputs, the token count, the loss and the gradients to 16 bits."""
    if accelerator.is_fsdp2 and (policy := accelerator.state.fsdp_plugin.mixed_precision_policy):
        accelerator.state.fsdp_plugin.mixed_precision_policy = MixedPrecisionPolicy(
            param_dtype=policy.param_dtype, reduce_dtype=torch.float32, cast_forward_inputs=False
        )


def reshard(model: nn.Module) -> None:
    """Shard the parameters again. A forward pass with no backward one leaves whole copies."""
    for module in model.modules():
        if isinstance(module, FSDPModule):
            module.reshard()


def local_part(tensor: Tensor) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def gathered_state(model: nn.Module) -> dict[str, Any] | None:
    """Gather a sharded model's weights on the first rank. Every rank must call it."""
    if not isinstance(model, FSDPModule):
        return None
    return get_model_state_dict(model, options=StateDictOptions(full_state_dict=True, cpu_offload=True))

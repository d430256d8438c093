"""Checking Trainer's optimizer, and giving the mesh encoder its own learning rates."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from transformers import Trainer, TrainingArguments
from transformers.training_args import OptimizerNames

from mmdata.errors import Code, DataError


def check_optimizer(arguments: TrainingArguments, model: Any) -> None:
    name = OptimizerNames(arguments.optim).value
    if name.endswith(("lomo", "_layerwise")):
        raise DataError(
            f"training.optim={name} is not supported: it changes the weights during the backward pass, "
            "before the loss is checked, and its state cannot be resumed",
            code=Code.BAD_CONFIG,
        )
    try:
        kind, _ = Trainer.get_optimizer_cls_and_kwargs(arguments, model)
    except (ImportError, ValueError, TypeError) as error:
        code = Code.MISSING_EXTRA if isinstance(error, ImportError) else Code.BAD_CONFIG
        reason = " ".join(str(error).split())
        raise DataError(f"training.optim={name} cannot be used: {reason}", code=code) from None
    if arguments.fsdp and (name == "adafactor" or kind.__module__.startswith("bitsandbytes")):
        reason = f"training.optim={name} cannot update sharded weights: choose another, or leave out fsdp"
        raise DataError(reason, code=Code.BAD_CONFIG)


def set_learning_rates(optimizer: torch.optim.Optimizer, rates: Mapping[nn.Module, float]) -> None:
    """Move each module's parameters into groups with its learning rate."""
    for module, rate in rates.items():
        own = set(module.parameters())
        for group in list(optimizer.param_groups):
            moved = [parameter for parameter in group["params"] if parameter in own]
            group["params"] = [parameter for parameter in group["params"] if parameter not in own]
            optimizer.add_param_group({**group, "params": moved, "lr": rate})
    # torch cannot restore a sharded optimizer that has an empty group.
    optimizer.param_groups[:] = [group for group in optimizer.param_groups if group["params"]]

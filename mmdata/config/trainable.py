"""Whether `mmdata train` can train a config's model, told without its weights. `inspect` asks too."""

from typing import Any

import torch

from mmdata.config.config import Config
from mmdata.config.dataset_parts import dataset_parts
from mmdata.errors import Code, DataError
from mmdata.families.architectures import check_precision, check_trainable, without_weights
from mmdata.families.lora import lora_targets
from mmdata.families.packs import check_packs
from mmdata.families.parts import ALWAYS_FROZEN, ModelParts

# Trainer's default.
_BATCH_SIZE = 8


def check_model(config: Config, model_config: Any, transform: Any) -> None:
    """Refuse a model that does not fit the transform, the packs, the adapter or the precision."""
    vision = getattr(transform, "vision", None)
    parts = ModelParts(without_weights(model_config))
    check_trainable(parts, getattr(vision, "keys", ()))
    if any(part.section.get("packed") for part in dataset_parts(config.dataset)):
        batch_size = config.training.get("per_device_train_batch_size", _BATCH_SIZE)
        check_packs(model_config, batch_size, config.model_kwargs.get("attn_implementation"))
    if config.lora is not None:
        lora_targets(parts.model, config.lora.get("target_modules"))
    trains_weights = config.lora is None and not parts.names() <= {*config.freeze, *ALWAYS_FROZEN}
    if trains_weights and config.model_kwargs.get("dtype") == "float16":
        check_precision([torch.float16])
    if config.model_kwargs.get("quantization_config") or getattr(model_config, "quantization_config", None):
        if trains_weights:
            reason = "quantized weights cannot train: add a lora section, or freeze them"
            raise DataError(reason, code=Code.BAD_CONFIG)
        if config.training.get("fsdp"):
            reason = "a quantized model cannot be sharded: leave out training.fsdp"
            raise DataError(reason, code=Code.BAD_CONFIG)

"""Loading the pretrained model, and adding LoRA to it."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.pytorch_utils import Conv1D

from mmdata.errors import DataError, suggest

# These take images as plain embeddings. Others need positions or attention masks of their own.
_VISION_MODEL_TYPES = ("idefics3", "smolvlm")


def load_language_model(name: str, lora: Mapping[str, Any] | None, *, bf16: bool) -> Any:
    # Weights that train stay float32, since small updates vanish in bfloat16. peft keeps adapters in float32.
    dtype = torch.bfloat16 if bf16 and lora is not None else torch.float32
    try:
        config = AutoConfig.from_pretrained(name)
        sees = hasattr(config, "vision_config")
        if sees and config.model_type not in _VISION_MODEL_TYPES:
            raise ValueError(
                f"its type {config.model_type!r} is not text-only, nor one of {_VISION_MODEL_TYPES}"
            )
        model = (AutoModelForImageTextToText if sees else AutoModelForCausalLM).from_pretrained(
            name, dtype=dtype
        )
    except (OSError, ValueError) as error:
        raise DataError(f"cannot load the model {name!r}: {error}") from error
    if lora is None:
        return model
    targets = _lora_targets(model, lora.get("target_modules"))
    settings = {"task_type": "CAUSAL_LM", **lora, "target_modules": targets}
    try:
        return get_peft_model(model, LoraConfig(**settings))
    except (ValueError, NotImplementedError) as error:
        raise DataError(f"the config's lora section is not valid: {error}") from error


def _lora_targets(model: Any, names: str | list[str] | None) -> str:
    """A pattern for linear layers of the decoder alone: a bare "q_proj" would adapt the vision tower too."""
    if isinstance(names, str) and names.isidentifier():
        names = [names]
    if isinstance(names, str) and names != "all-linear":
        return names
    decoder = model.get_decoder()
    prefix = next(name for name, module in model.named_modules() if module is decoder)
    linear = [name for name, module in decoder.named_modules() if isinstance(module, nn.Linear | Conv1D)]
    known = sorted({name.rpartition(".")[2] for name in linear})
    chosen = names if isinstance(names, list) else known
    for name in chosen:
        if not any(f".{layer}".endswith(f".{name}") for layer in linear):
            raise DataError(f"lora.target_modules: the decoder has no layer {name!r}. {suggest(name, known)}")
    return rf"{re.escape(prefix)}\.(.*\.)?({'|'.join(map(re.escape, chosen))})"

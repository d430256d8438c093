"""The pretrained model as a config trains it: with LoRA, frozen parts, and a dtype for each weight."""

import re
import warnings
from collections.abc import Collection, Mapping
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch import nn
from transformers.pytorch_utils import Conv1D

from mmdata.errors import DataError, suggest
from mmdata.families.architectures import read_model_config, without_weights
from mmdata.families.parts import ModelParts
from mmdata.models.loading import load_pretrained


def load_language_model(
    name: str,
    lora: Mapping[str, Any] | None,
    *,
    bf16: bool,
    frozen: Collection[str] = (),
    model_kwargs: Mapping[str, Any] | None = None,
    device: torch.device | str = "cpu",
    is_saved_run: bool = False,
) -> Any:
    """Load the model to train, add a fresh adapter if `lora` is given, and freeze the `frozen` parts."""
    settings = model_kwargs or {}
    # No row has sound.
    frozen = {*frozen, "audio"}
    # Small updates vanish in bfloat16, so it serves only if all pretrained weights stay as they are.
    halves = bf16 and (lora is not None or _part_names(name, {} if is_saved_run else settings) <= frozen)
    dtype = torch.bfloat16 if halves else torch.float32
    model = load_pretrained(name, dtype, settings, device=device, is_saved_run=is_saved_run)
    if lora is not None:
        targets = _lora_targets(model, lora.get("target_modules"))
        try:
            model = get_peft_model(
                model, LoraConfig(**{"task_type": "CAUSAL_LM", **lora, "target_modules": targets})
            )
        except (ValueError, NotImplementedError) as error:
            raise DataError(f"the config's lora section is not valid: {error}") from error
    for _, parameter in ModelParts(model).named_parameters(*frozen):
        parameter.requires_grad_(False)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if "dtype" not in settings or (bf16 and lora is not None):
        for parameter in trained:  # peft leaves its modules_to_save in the model's precision.
            parameter.data = parameter.data.float()
    _check_precision({parameter.dtype for parameter in trained})
    return model


def _part_names(name: str, model_kwargs: Mapping[str, Any]) -> set[str]:
    return ModelParts(without_weights(read_model_config(name, model_kwargs))).names()


def _check_precision(dtypes: Collection[torch.dtype]) -> None:
    advice = "Leave out model_kwargs.dtype, and set training.bf16 or training.fp16 for speed"
    if torch.float16 in dtypes:
        raise DataError(f"weights cannot train in float16. {advice}")
    if torch.bfloat16 in dtypes:
        warnings.warn(f"weights train in bfloat16, which loses small updates. {advice}", stacklevel=1)


def _lora_targets(model: Any, names: str | list[str] | None) -> str:
    """Return a regex for the decoder's linear layers: a bare "q_proj" would adapt the vision tower too."""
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

"""The pretrained model as a config trains it: with LoRA, frozen parts, and a dtype for each weight."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from peft import LoraConfig, get_peft_model

from mmdata.errors import DataError
from mmdata.families.architectures import check_precision, read_model_config, without_weights
from mmdata.families.lora import lora_targets
from mmdata.families.parts import ALWAYS_FROZEN, ModelParts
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
    frozen = {*frozen, *ALWAYS_FROZEN}
    # Small updates vanish in bfloat16, so it is used only if no pretrained weight trains.
    fits_bf16 = bf16 and (lora is not None or _part_names(name, {} if is_saved_run else settings) <= frozen)
    dtype = torch.bfloat16 if fits_bf16 else torch.float32
    model = load_pretrained(name, dtype, settings, device=device, is_saved_run=is_saved_run)
    if lora is not None:
        targets = lora_targets(model, lora.get("target_modules"))
        _check_not_quantized(model, lora.get("modules_to_save") or ())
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
    check_precision({parameter.dtype for parameter in trained})
    return model


def _part_names(name: str, model_kwargs: Mapping[str, Any]) -> set[str]:
    return ModelParts(without_weights(read_model_config(name, model_kwargs))).names()


def _check_not_quantized(model: Any, names: Collection[str]) -> None:
    for name, module in model.named_modules():
        if name.endswith(tuple(names)) and not all(each.is_floating_point() for each in module.parameters()):
            raise DataError(
                f"lora.modules_to_save would train {name!r}, which is quantized. List it, and lm_head, "
                "in model_kwargs.quantization_config.llm_int8_skip_modules"
            )

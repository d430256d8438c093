"""Checks of the config's `lora` and `training` sections, which are the arguments of peft and transformers."""

import dataclasses
from collections.abc import Collection, Mapping
from enum import Enum
from typing import Any

from mmdata.errors import DataError, suggest
from mmdata.training.components import check_arguments, check_keys
from mmdata.training.value_types import alternatives, check_value

# TrainingArguments that would be ignored, or fail late, with this model and these checkpoints.
_UNSUPPORTED_TRAINING_KEYS = (
    "deepspeed",
    "label_smoothing_factor",
    "load_best_model_at_end",
    "push_to_hub",
    "remove_unused_columns",
)
# These take more than their annotations say.
_TRAINING_TYPES = {"fsdp": bool | str | list[str] | None, "resume_from_checkpoint": bool | str | None}
_LORA_TYPES = {"init_lora_weights": bool | str, "lora_alpha": float}
# The keys that transformers documents. It passes over any other without a word.
_FSDP_TYPES = {
    "version": int,
    "reshard_after_forward": bool,
    "cpu_offload": bool,
    "activation_checkpointing": bool,
    "cpu_ram_efficient_loading": bool,
    "state_dict_type": str,
    "auto_wrap_policy": str,
    "transformer_layer_cls_to_wrap": list[str] | str,
    "min_num_params": int,
}


def check_lora(settings: Mapping[str, Any]) -> None:
    from peft import LoraConfig

    check_arguments(LoraConfig, settings, "lora", _LORA_TYPES)


def checked_training(settings: Mapping[str, Any]) -> dict[str, Any]:
    from transformers import TrainingArguments

    choices = {field.name: _choices(field) for field in dataclasses.fields(TrainingArguments)}
    # YAML reads the `no` of `save_strategy: no` as false.
    settings = {
        key: "no" if value is False and "no" in choices.get(key, ()) else value
        for key, value in settings.items()
    }
    check_arguments(TrainingArguments, settings, "training", _TRAINING_TYPES)
    for key, value in settings.items():
        if key in _UNSUPPORTED_TRAINING_KEYS and value:
            raise DataError(f"training.{key} is not supported")
        if isinstance(value, str) and choices[key]:
            _check_choice(value, choices[key], f"training.{key}")
    _check_reporters(settings.get("report_to") or [])
    if isinstance(fsdp := settings.get("fsdp_config"), dict):
        check_keys(fsdp, _FSDP_TYPES, "training.fsdp_config")
        for key, value in fsdp.items():
            check_value(value, _FSDP_TYPES[key], f"training.fsdp_config.{key}")
    if not settings.get("output_dir"):
        raise DataError("training.output_dir is missing: it says where the trained weights go")
    return settings


def _choices(field: dataclasses.Field[Any]) -> list[Any]:
    enums = [kind for kind in alternatives(field.type) if isinstance(kind, type) and issubclass(kind, Enum)]
    return [*field.metadata.get("choices", ()), *(member.value for kind in enums for member in kind)]


def _check_reporters(names: str | list[str]) -> None:
    from transformers.integrations.integration_utils import INTEGRATION_TO_CALLBACK

    for name in [names] if isinstance(names, str) else names:
        _check_choice(name, ["none", "all", *INTEGRATION_TO_CALLBACK], "training.report_to")


def _check_choice(value: str, choices: Collection[Any], where: str) -> None:
    if value not in choices:
        raise DataError(f"{where} is not valid: {value!r:.80} is no choice. {suggest(value, choices)}")

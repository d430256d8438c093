"""Checks of the config's `lora` and `training` sections, which are the arguments of peft and transformers."""

import dataclasses
from collections.abc import Mapping
from enum import Enum
from typing import Annotated, Any

from mmdata.config.components import check_arguments, check_keys, is_near_miss
from mmdata.config.value_types import check_value, one_of, union_members, yaml_type
from mmdata.errors import DataError

# Each must keep this value. With another, a step would be wrong or the setting would be ignored.
_FIXED_TRAINING = {
    "auto_find_batch_size": (False, "it would change the samples of a step"),
    "average_tokens_across_devices": (True, "the loss would depend on how ranks share a step"),
    "dataloader_in_order": (True, "the samples of a step would depend on timing"),
    "deepspeed": (None, "ranks with different media would wait for each other. Use training.fsdp"),
    "enable_jit_checkpoint": (False, "it saves in the middle of a step. Use training.save_steps"),
    "ignore_data_skip": (False, "a resumed run would repeat samples, and skipping them costs nothing"),
    "parallelism_config": (None, "it would cut through images and meshes"),
    "push_to_hub": (False, "Trainer would not upload the run. Upload its folder, or an export of it"),
    "save_on_each_node": (False, "a checkpoint needs the files of all ranks, on a shared file system"),
    "use_liger_kernel": (False, "Trainer would not apply it to a model with a mesh encoder around it"),
}
_UNITS = "ranks hold different media, so only the decoder's layers, which all run, can be units of FSDP"
_FIXED_FSDP = {
    "auto_wrap_policy": ("TRANSFORMER_BASED_WRAP", _UNITS),
    "cpu_ram_efficient_loading": (False, "each rank builds the whole model"),
    "min_num_params": (0, _UNITS),
    "transformer_layer_cls_to_wrap": (None, _UNITS),
    "version": (2, "only FSDP2 can shard a model that is partly frozen"),
}
# These take more than their annotations say.
_TRAINING_TYPES = {
    "fsdp": bool | None,
    "fsdp_config": dict | None,
    "resume_from_checkpoint": bool | str | None,
}
_LORA_TYPES = {"init_lora_weights": bool | str, "lora_alpha": float}
# transformers passes over a key that it does not know without a word.
_FSDP_TYPES = {
    "activation_checkpointing": bool,
    "cpu_offload": bool,
    "reshard_after_forward": bool,
    "state_dict_type": str,
}


def check_lora(settings: Mapping[str, Any]) -> None:
    from peft import LoraConfig

    check_arguments(LoraConfig, settings, "lora", _LORA_TYPES)


def check_training_outline(settings: Mapping[str, Any]) -> None:
    """Refuse what is wrong whatever transformers takes. It is not imported."""
    _check_fixed(settings, _FIXED_TRAINING, "training")
    if not settings.get("output_dir"):
        for key in settings:
            if key != "output_dir" and is_near_miss(key, ["output_dir"], 0.8):
                raise DataError(f"unknown config key {f'training.{key}'!r}. Did you mean 'output_dir'?")
        raise DataError("training.output_dir is missing: it says where the trained weights go")


def checked_training(settings: Mapping[str, Any]) -> dict[str, Any]:
    from transformers import TrainingArguments

    choices = {field.name: _choices_of(field) for field in dataclasses.fields(TrainingArguments)}
    # YAML reads the `no` of `save_strategy: no` as false.
    settings = {
        key: "no" if value is False and "no" in choices.get(key, ()) else value
        for key, value in settings.items()
    }
    check_arguments(TrainingArguments, settings, "training", _TRAINING_TYPES)
    for key, value in settings.items():
        if isinstance(value, str) and choices[key]:
            check_value(value, Annotated[str, one_of(choices[key])], f"training.{key}")
    _check_reporters(settings.get("report_to") or [])
    _check_fsdp(settings.get("fsdp_config") or {})
    return settings


def _check_fixed(settings: Mapping[str, Any], fixed: Mapping[str, Any], where: str) -> None:
    for key, (value, reason) in fixed.items():
        if settings.get(key, value) != value:
            raise DataError(f"{where}.{key} is not supported with the value {settings[key]!r:.80}: {reason}")


def _check_fsdp(options: Mapping[str, Any]) -> None:
    check_keys(options, [*_FSDP_TYPES, *_FIXED_FSDP], "training.fsdp_config")
    _check_fixed(options, _FIXED_FSDP, "training.fsdp_config")
    for key in options.keys() & _FSDP_TYPES.keys():
        check_value(options[key], yaml_type(_FSDP_TYPES[key]), f"training.fsdp_config.{key}")


def _choices_of(field: dataclasses.Field[Any]) -> list[Any]:
    enums = [kind for kind in union_members(field.type) if isinstance(kind, type) and issubclass(kind, Enum)]
    return [*field.metadata.get("choices", ()), *(member.value for kind in enums for member in kind)]


def _check_reporters(names: str | list[str]) -> None:
    from transformers.integrations.integration_utils import INTEGRATION_TO_CALLBACK

    for name in [names] if isinstance(names, str) else names:
        check_value(
            name, Annotated[str, one_of(["none", "all", *INTEGRATION_TO_CALLBACK])], "training.report_to"
        )

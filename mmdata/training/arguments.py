"""A config's `training` section as transformers' TrainingArguments."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from transformers import TrainingArguments

from mmdata.errors import DataError
from mmdata.models.loading import has_bf16

_MAX_LOADER_WORKERS = 4
_SAMPLING_STRATEGIES = ("random", "sequential", "group_by_length")


class _Arguments(TrainingArguments):
    @property
    def n_gpu(self) -> int:
        # With several GPUs in view, Trainer would split each tensor along its first axis, cutting up meshes.
        return min(int(super().n_gpu), 1)


def training_arguments(settings: Mapping[str, Any]) -> TrainingArguments:
    """Apply the settings over defaults that suit the device: CUDA if there is one, else the CPU."""
    settings = _defaults(settings) | dict(settings)
    # FSDP's own checkpointing samples other dropout masks in the backward pass, and so gives wrong gradients.
    options = settings["fsdp_config"] = dict(settings.get("fsdp_config") or {})
    if options.pop("activation_checkpointing", False):
        settings["activation_checkpointing"] = True
    if settings.get("fsdp") and int(os.environ.get("WORLD_SIZE", 1)) == 1:
        warnings.warn("FSDP needs several processes, from torchrun. This one trains alone", stacklevel=2)
        del settings["fsdp"]
    if settings.get("fsdp") and not settings["use_cpu"] and settings.get("ddp_backend") in (None, "nccl"):
        # NCCL cannot reduce what FSDP has moved to the host, as the gradients under cpu_offload.
        settings["ddp_backend"] = "cpu:gloo,cuda:nccl"
    # The best step is saved whenever it comes, so saving and evaluating need not keep in step.
    keeps_best = settings.pop("load_best_model_at_end", False)
    if keeps_best and settings["save_strategy"] == "no":
        settings["save_strategy"] = "best"
    if settings["save_strategy"] == "best" or keeps_best:
        settings["metric_for_best_model"] = settings.get("metric_for_best_model") or "loss"
        if settings["eval_strategy"] == "no":
            raise DataError(
                "choosing the best step needs training.eval_steps or training.eval_strategy=epoch"
            )
    try:
        arguments = _Arguments(**settings)
    except (ValueError, TypeError) as error:
        raise DataError(f"the config's training section is not valid: {error}") from error
    _check_batching(arguments)
    arguments.load_best_model_at_end = keeps_best
    return arguments


def _defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    cuda = torch.cuda.is_available() and not settings.get("use_cpu")
    cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    n_workers = min(max(cores - 1, 0), _MAX_LOADER_WORKERS) if cuda else 0
    return {
        "use_cpu": not cuda,
        "bf16": cuda and has_bf16(torch.device("cuda")) and not settings.get("fp16"),
        "dataloader_pin_memory": cuda,
        "dataloader_num_workers": n_workers,
        "dataloader_persistent_workers": bool(settings.get("dataloader_num_workers", n_workers)),
        "remove_unused_columns": False,
        "logging_nan_inf_filter": False,
        "logging_steps": 10,
        "save_strategy": "steps" if "save_steps" in settings else "no",
        "eval_strategy": "steps" if "eval_steps" in settings else "no",
        "report_to": "none",
    }


def _check_batching(arguments: TrainingArguments) -> None:
    for key in ("per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps"):
        if getattr(arguments, key) < 1:
            raise DataError(f"training.{key} must be at least 1")
    if arguments.train_sampling_strategy not in _SAMPLING_STRATEGIES:
        raise DataError(f"training.train_sampling_strategy must be one of {_SAMPLING_STRATEGIES}")
    for key in ("split_batches", "dispatch_batches"):
        if getattr(arguments.accelerator_config, key):
            raise DataError(f"training.accelerator_config.{key} is not supported")

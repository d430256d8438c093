"""transformers' Trainer, fitted to a model with a mesh encoder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from transformers import Trainer, TrainingArguments

from mmdata.errors import DataError
from mmdata.training.model import MeshLanguageModel
from mmdata.training.weights import save_weights


def training_arguments(settings: Mapping[str, Any]) -> TrainingArguments:
    """The config's `training` section, over defaults: CUDA with bf16 if there is one, else the CPU."""
    cuda = torch.cuda.is_available() and not settings.get("use_cpu")
    defaults = {
        "use_cpu": not cuda,
        "bf16": cuda and torch.cuda.is_bf16_supported(including_emulation=False) and not settings.get("fp16"),
        "dataloader_pin_memory": cuda,
        "remove_unused_columns": False,
        "logging_nan_inf_filter": False,
        "logging_steps": 10,
        "save_strategy": "no",
        "report_to": "none",
    }
    try:
        arguments = TrainingArguments(**{**defaults, **settings})
    except (ValueError, TypeError) as error:
        raise DataError(f"the config's training section is not valid: {error}") from error
    for key in ("per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps"):
        if getattr(arguments, key) < 1:
            raise DataError(f"training.{key} must be at least 1")
    if arguments.world_size > 1:
        raise DataError("training on several processes is not supported")
    # With several GPUs in view, Trainer would split each tensor along its first axis, cutting up meshes.
    arguments._n_gpu = min(arguments.n_gpu, 1)
    return arguments


class MeshTrainer(Trainer):
    def __init__(
        self, model: MeshLanguageModel, *, mesh_learning_rate: float | None, **arguments: Any
    ) -> None:
        super().__init__(model, **arguments)
        self._mesh_model = model
        self._mesh_learning_rate = mesh_learning_rate

    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        """The mesh encoder starts from nothing, so it gets a rate of its own."""
        optimizer = super().create_optimizer(model)
        if (encoder := self._mesh_model.mesh_encoder) is not None:
            of_encoder = set(encoder.parameters())
            for group in list(optimizer.param_groups):
                moved = [parameter for parameter in group["params"] if parameter in of_encoder]
                group["params"] = [parameter for parameter in group["params"] if parameter not in of_encoder]
                optimizer.add_param_group({**group, "params": moved, "lr": self._mesh_learning_rate})
        return optimizer

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        save_weights(self._mesh_model, Path(output_dir or str(self.args.output_dir)))

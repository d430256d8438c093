"""The parts of a model that a config can keep from training."""

from collections.abc import Collection
from typing import Any

from torch import nn

PART_OF_MODULE = {"vision_model": "vision_tower", "connector": "connector"}


def freeze(model: nn.Module, parts: Collection[str]) -> None:
    """Freeze these parts of a pretrained model, with any LoRA layers in them."""
    for name, parameter in model.named_parameters():
        if part_of(name) in parts:
            parameter.requires_grad_(False)


def part_of(parameter_name: str) -> str:
    """Name the part that holds a parameter. All but the tower and connector is the language model."""
    parts = (PART_OF_MODULE[word] for word in parameter_name.split(".") if word in PART_OF_MODULE)
    return next(parts, "language_model")


def trains(module: Any) -> bool:
    return module is not None and any(parameter.requires_grad for parameter in module.parameters())

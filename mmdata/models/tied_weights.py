"""Tied weights in a state dict that safetensors can save."""

from typing import Any

from torch import nn


def tied_aliases(module: nn.Module) -> set[str]:
    """Return the names of tied weights, except for the first name of each."""
    names = {name for name, _ in module.named_parameters(remove_duplicate=False)}
    return names - {name for name, _ in module.named_parameters()}


def copy_tied_weights(module: nn.Module, state: dict[str, Any], prefix: str, _metadata: object) -> None:
    """Clone tied weights in a state dict, since Trainer ignores tying in a model that is not its own."""
    for name in tied_aliases(module):
        if prefix + name in state:
            state[prefix + name] = state[prefix + name].clone()

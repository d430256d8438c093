"""Tied weights in a state dict that safetensors can save."""

from typing import Any

from torch import nn


def second_names(module: nn.Module) -> set[str]:
    """Those of tied weights, less the first name of each."""
    names = {name for name, _ in module.named_parameters(remove_duplicate=False)}
    return names - {name for name, _ in module.named_parameters()}


def copy_tied_weights(module: nn.Module, state: dict[str, Any], prefix: str, _metadata: object) -> None:
    """A state dict hook. A stock Trainer saves a model that is not its own with no regard for tying."""
    for name in second_names(module):
        if prefix + name in state:
            state[prefix + name] = state[prefix + name].clone()

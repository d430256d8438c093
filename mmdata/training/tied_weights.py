"""Tied weights in a state dict that safetensors can save."""

from typing import Any

from torch import nn


def copy_tied_weights(module: nn.Module, state: dict[str, Any], prefix: str, _metadata: object) -> None:
    """A state dict hook. A stock Trainer saves a model that is not its own with no regard for tying."""
    firsts = dict(module.named_parameters())
    for name, _ in module.named_parameters(remove_duplicate=False):
        if name not in firsts and prefix + name in state:
            state[prefix + name] = state[prefix + name].clone()

"""Building the mesh encoder that a config names, sized for the data and the language model."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from mmdata.config.components import COMPONENT, instantiate
from mmdata.errors import DataError
from mmdata.models.loading import weights_digest


def build_encoder(component: dict[str, Any], field_width: int, n_tokens: int, language_model: Any) -> Any:
    hidden_size = language_model.get_input_embeddings().weight.shape[1]
    sizes = {"field_width": field_width, "n_tokens": n_tokens, "hidden_size": hidden_size}
    for key in sizes.keys() & component.keys():
        raise DataError(f"mesh_encoder.{key} cannot be set: it follows from the data, transform and model")
    encoder: Any = instantiate(component | sizes)
    if not isinstance(encoder, nn.Module):
        raise DataError(f"{component[COMPONENT]} must give a torch.nn.Module, not a {type(encoder).__name__}")
    _check_output_shape(encoder, component[COMPONENT], **sizes)
    return encoder


@torch.no_grad()
def _check_output_shape(
    encoder: nn.Module, name: str, field_width: int, n_tokens: int, hidden_size: int
) -> None:
    # Enough points for an encoder that groups neighbours.
    size = 2048
    points = torch.randn(2 * size, 3, generator=torch.Generator().manual_seed(0))
    inputs = (points, nn.functional.normalize(points), torch.zeros(2 * size, field_width))
    try:
        inspect.signature(encoder.forward).bind(*inputs, None)
    except TypeError:
        raise DataError(f"{name}.forward must take points, normals, fields and offsets") from None
    output = encoder.eval()(*inputs, torch.tensor([0, size, 2 * size]))
    encoder.train()
    shape = list(output.shape) if torch.is_tensor(output) else f"a {type(output).__name__}"
    if shape != [2, n_tokens, hidden_size]:
        wanted = f"[n_meshes, n_tokens, hidden_size] = {[2, n_tokens, hidden_size]}"
        raise DataError(f"for two meshes, the encoder {name} must give {wanted}, and it gave {shape}")


def encoder_digest(state: Mapping[str, Tensor]) -> str:
    return weights_digest(state[name] for name in sorted(state))

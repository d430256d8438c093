"""Building the mesh encoder that a config names, sized for the data and the language model."""

import inspect
from typing import Any, NamedTuple

import torch
from torch import nn

from mmdata.config.components import COMPONENT, instantiate
from mmdata.config.encoder_section import MeshEncoderConfig
from mmdata.errors import DataError
from mmdata.models.encoders.projector import MeshProjector, ProjectedEncoder, backbone_of


class EncoderSizes(NamedTuple):
    """The encoder's arguments that follow from the data, the transform and the language model."""

    field_width: int
    global_width: int
    n_tokens: int
    hidden_size: int

    @classmethod
    def of(cls, field_width: int, global_width: int, transform: Any, language_model: Any) -> "EncoderSizes":
        hidden_size = language_model.get_input_embeddings().weight.shape[1]
        return cls(field_width, global_width, transform.mesh_tokens, hidden_size)


def sized_component(section: MeshEncoderConfig, sizes: EncoderSizes) -> dict[str, Any]:
    section.refuse_given_sizes()
    return section.component | {name: getattr(sizes, name) for name in section.sizes_taken()}


def build_encoder(section: MeshEncoderConfig, sizes: EncoderSizes) -> nn.Module:
    """Build the encoder. One that does not take `hidden_size` is a backbone, and gets a projector."""
    name = section.component[COMPONENT]
    encoder = instantiate(sized_component(section, sizes))
    if not isinstance(encoder, nn.Module):
        raise DataError(f"{name} must give a torch.nn.Module, not a {type(encoder).__name__}")
    output = _trial_output(encoder, name, sizes)
    shape = list(output.shape) if torch.is_tensor(output) else f"a {type(output).__name__}"
    if "hidden_size" in section.sizes_taken():
        if shape != [2, sizes.n_tokens, sizes.hidden_size]:
            wanted = f"[n_meshes, n_tokens, hidden_size] = {[2, sizes.n_tokens, sizes.hidden_size]}"
            raise DataError(f"for two meshes, the encoder {name} must give {wanted}, and it gave {shape}")
        return encoder
    if not torch.is_tensor(output) or output.ndim not in (2, 3) or len(output) != 2:
        wanted = "[n_meshes, width] or [n_meshes, n_features, width]"
        raise DataError(f"for two meshes, the backbone {name} must give {wanted}, and it gave {shape}")
    projector = MeshProjector(
        n_features=output.shape[1:-1].numel(),
        feature_width=output.shape[-1],
        n_tokens=sizes.n_tokens,
        hidden_size=sizes.hidden_size,
    )
    return ProjectedEncoder(encoder, projector)


@torch.no_grad()
def _trial_output(encoder: nn.Module, name: str, sizes: EncoderSizes) -> Any:
    # Enough points for an encoder that groups neighbours.
    n = 2048
    points = torch.randn(2 * n, 3, generator=torch.Generator().manual_seed(0))
    fields = torch.zeros(2 * n, sizes.field_width)
    inputs = (points, nn.functional.normalize(points), fields, torch.tensor([0, n, 2 * n]))
    optional = {"globals": torch.zeros(2, sizes.global_width)} if sizes.global_width else {}
    try:
        inspect.signature(backbone_of(encoder).forward).bind(*inputs, **optional)
    except TypeError:
        keyword = ", and the keyword globals" if optional else ""
        raise DataError(f"{name}.forward must take points, normals, fields and offsets{keyword}") from None
    output = encoder.eval()(*inputs, **optional)
    encoder.train()
    return output

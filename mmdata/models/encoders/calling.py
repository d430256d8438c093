"""Giving a batch's meshes to an encoder."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from mmdata.errors import DataError
from mmdata.models.encoders.projector import backbone_of
from mmdata.options import signature_of

_OPTIONAL = {"globals": "mesh_globals", "missing": "mesh_fields_missing"}


def encode(encoder: nn.Module, batch: Mapping[str, Any]) -> Tensor:
    """Call an encoder or a backbone. It gets `globals` and `missing` only where the batch has them."""
    inputs = (batch[f"mesh_{name}"] for name in ("points", "normals", "fields", "point_offsets"))
    optional = {name: batch[key] for name, key in _OPTIONAL.items() if key in batch}
    for name in optional:
        # The parameter must be named, since `**options` would take the value and ignore it.
        if name not in signature_of(backbone_of(encoder).forward).parameters:
            reason = f"the batch has {_OPTIONAL[name]!r}, and the encoder's forward does not take `{name}`"
            raise DataError(f"{reason}, as that of mmdata.PatchEncoder does")
    output: Tensor = encoder(*inputs, **optional)
    return output

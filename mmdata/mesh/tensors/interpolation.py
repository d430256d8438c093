"""Find the values of point fields between the points.

Each place is given by a row of point ids, `corners`, and a row of float64 `weights` that sum to 1.
"""

from collections.abc import Callable
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from mmdata.mesh.tensors.fields import map_fields, take_field
from mmdata.mesh.tensors.simplices import corner_values

# A place takes some hundred bytes of doubles on the way to a result of a few.
CHUNK_PLACES = 1 << 20


def in_chunks(function: Callable[[Tensor, Tensor], Tensor], corners: Tensor, weights: Tensor) -> Tensor:
    """Return `function(corners, weights)`, worked out for some of the places at a time."""
    if len(corners) <= CHUNK_PLACES:
        return function(corners, weights)
    return torch.cat(list(map(function, corners.split(CHUNK_PLACES), weights.split(CHUNK_PLACES))))


def interpolate(values: Tensor, corners: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted sum at each place, in double precision."""
    known = corner_values(values, corners)
    known = known if known.is_complex() else known.double()
    return (known * weights.T.reshape(known.shape[:2] + (1,) * (values.ndim - 1))).sum(0)


def interpolate_fields(point_data: TensorDict, corners: Tensor, weights: Tensor) -> TensorDict:
    """Interpolate floats and colours in their own dtypes, and take other fields from the nearest corner."""

    def at_places(name: str, value: Any) -> Any:
        if isinstance(value, Tensor):
            if value.is_floating_point() or value.is_complex():
                return in_chunks(lambda *at: interpolate(value, *at).to(value.dtype), corners, weights)
            if name == "colors" and value.dtype == torch.uint8:
                return in_chunks(lambda *at: interpolate(value, *at).round().byte(), corners, weights)
        # A blend of two labels is not a label.
        return take_field(value, corners.gather(1, weights.argmax(1, keepdim=True))[:, 0])

    return map_fields(point_data, at_places, len(corners))

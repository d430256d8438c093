"""Move and scale a mesh into the unit ball."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from mmdata.errors import DataError
from mmdata.mesh.tensors.inputs import float_dtype


def into_unit_ball(parts: Sequence[Tensor]) -> Callable[[Tensor], Tensor]:
    """Return the function that normalizes the points of any one of `parts`.

    It puts the centre of their joint bounding box at the origin, and the farthest point at distance 1.
    """
    move = _fit_unit_ball([points for points in parts if len(points)])
    return lambda points: (move(points) if len(points) else points).to(float_dtype(points))


def _fit_unit_ball(clouds: Sequence[Tensor]) -> Callable[[Tensor], Tensor]:
    if not clouds:
        return lambda points: points
    dtype = torch.float32 if all(cloud.dtype == torch.float32 for cloud in clouds) else torch.float64
    clouds = [cloud.to(dtype) for cloud in clouds]
    lowest = torch.stack([cloud.amin(0) for cloud in clouds]).amin(0)
    highest = torch.stack([cloud.amax(0) for cloud in clouds]).amax(0)
    # Halving first keeps the sum of two huge coordinates finite.
    centre = lowest / 2 + highest / 2
    extent = torch.maximum(highest - centre, centre - lowest).amax()
    if not extent.isfinite():
        raise DataError("cannot normalize a mesh that has NaN or infinite coordinates")
    if extent == 0:
        return lambda points: points.to(dtype) - centre
    # Scaling into the unit cube first keeps the squares from overflowing or vanishing.
    radii = [torch.linalg.vector_norm((cloud - centre) / extent, dim=1).amax() for cloud in clouds]
    radius = torch.stack(radii).amax()
    return lambda points: (points.to(dtype) - centre) / extent / radius

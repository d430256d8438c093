"""Move and scale a mesh into the unit ball."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mmdata.errors import DataError
from mmdata.mesh.tensors.inputs import float_dtype


@dataclass(frozen=True)
class UnitBallFit:
    """Normalizes points when called, such that `original = normalized * scale + center`."""

    center: Tensor
    # Two factors, since their product may overflow where the normalized points do not.
    extent: Tensor
    radius: Tensor

    @property
    def scale(self) -> Tensor:
        return self.extent * self.radius

    def __call__(self, points: Tensor) -> Tensor:
        if not len(points):
            return points.to(float_dtype(points))
        moved = (points.to(self.center.dtype) - self.center) / self.extent / self.radius
        return moved.to(float_dtype(points))


def into_unit_ball(parts: Sequence[Tensor]) -> UnitBallFit:
    """Return the function that normalizes the points of any one of `parts`.

    It puts the centre of their joint bounding box at the origin, and the farthest point at distance 1. Points
    that have no extent are only moved.
    """
    clouds = [points for points in parts if len(points)]
    is_single = all(cloud.dtype == torch.float32 for cloud in clouds or parts)
    dtype = torch.float32 if is_single else torch.float64
    if not clouds:
        return _only_moving(parts[0].new_zeros(parts[0].shape[1], dtype=dtype) if parts else torch.zeros(3))
    clouds = [cloud.to(dtype) for cloud in clouds]
    lowest = torch.stack([cloud.amin(0) for cloud in clouds]).amin(0)
    highest = torch.stack([cloud.amax(0) for cloud in clouds]).amax(0)
    # Halving first keeps the sum of two huge coordinates finite.
    center = lowest / 2 + highest / 2
    extent = torch.maximum(highest - center, center - lowest).amax()
    if not extent.isfinite():
        raise DataError("cannot normalize a mesh that has NaN or infinite coordinates")
    if extent == 0:
        return _only_moving(center)
    # Scaling into the unit cube first keeps the squares from overflowing or vanishing.
    radii = [torch.linalg.vector_norm((cloud - center) / extent, dim=1).amax() for cloud in clouds]
    return UnitBallFit(center, extent, torch.stack(radii).amax())


def _only_moving(center: Tensor) -> UnitBallFit:
    return UnitBallFit(center, center.new_ones(()), center.new_ones(()))

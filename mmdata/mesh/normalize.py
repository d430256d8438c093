"""Move and scale a mesh into the unit ball."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from mmdata.errors import DataError
from mmdata.mesh.any_mesh import SameMesh, map_parts, parts_of
from mmdata.mesh.mesh import Mesh


def normalize(mesh: SameMesh) -> SameMesh:
    """Put the centre of the bounding box at the origin, and the farthest point at distance 1."""
    into_ball = _map_into_unit_ball([part.points for part in parts_of(mesh) if part.n_points])

    def moved(part: Mesh) -> Mesh:
        points = into_ball(part.points) if part.n_points else part.points
        return part.replace(points=points.to(float_dtype(part.points)))

    return map_parts(mesh, moved)


def float_dtype(values: Tensor) -> torch.dtype:
    """The dtype for the result of moving or scaling `values`."""
    return values.dtype if values.is_floating_point() or values.is_complex() else torch.get_default_dtype()


def _map_into_unit_ball(clouds: Sequence[Tensor]) -> Callable[[Tensor], Tensor]:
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

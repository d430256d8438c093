"""Move and scale a mesh into the unit ball."""

import torch

from mmdata.errors import DataError
from mmdata.mesh.mesh import Mesh


def normalize(mesh: Mesh) -> Mesh:
    """Put the centre of the bounding box at the origin, and the farthest point at distance 1."""
    dtype = mesh.points.dtype if mesh.points.is_floating_point() else torch.get_default_dtype()
    if not mesh.n_points:
        return mesh.replace(points=mesh.points.to(dtype))
    points = mesh.points if dtype == mesh.points.dtype == torch.float32 else mesh.points.double()
    # Halving first keeps the sum of two huge coordinates finite.
    centred = points - (points.amin(0) / 2 + points.amax(0) / 2)
    extent = centred.abs().amax()
    if not extent.isfinite():
        raise DataError("cannot normalize a mesh that has NaN or infinite coordinates")
    if extent > 0:
        # Scaling into the unit cube first keeps the squares from overflowing or vanishing.
        centred = centred / extent
        centred = centred / torch.linalg.vector_norm(centred, dim=1).amax()
    return mesh.replace(points=centred.to(dtype))

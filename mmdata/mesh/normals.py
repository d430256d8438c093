"""Normals at the points of a mesh."""

import torch
from torch import Tensor

from mmdata.mesh.mesh import Mesh
from mmdata.mesh.simplices import area_vectors, checked_chunks, is_surface, unit_vectors


def point_normals(mesh: Mesh) -> Tensor:
    """A float32 normal for each point, with shape (n_points, 3).

    These are `point_data["normals"]` if that has the shape. Otherwise a triangle mesh in 3D gets unit
    normals, weighted by the areas of the triangles around each point, and any other mesh gets zeros.
    """
    if (given := given_normals(mesh)) is not None:
        return given.float()
    if not is_surface(mesh):
        return torch.zeros((mesh.n_points, 3), dtype=torch.float32, device=mesh.device)
    sums = torch.zeros((3, mesh.n_points), dtype=torch.float64, device=mesh.device)
    for _, triangles in checked_chunks(mesh):
        # By component, because torch adds whole rows one call at a time.
        components = area_vectors(mesh.points, triangles).T
        for corner in triangles.T:
            sums.scatter_add_(1, corner.expand(3, -1), components)
    return unit_vectors(sums.T.contiguous()).float()


def given_normals(mesh: Mesh) -> Tensor | None:
    """`point_data["normals"]`, if it has a 3D vector for each point."""
    normals = mesh.point_data.get("normals")
    return normals if isinstance(normals, Tensor) and normals.shape == (mesh.n_points, 3) else None

"""Sample a point cloud from a mesh."""

from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from mmdata.errors import DataError
from mmdata.mesh.sampling.weights import BY_SIZE, NOT_FINITE, draw_cells
from mmdata.mesh.tensors.fields import share_fields, take_fields, take_rows
from mmdata.mesh.tensors.inputs import float_dtype
from mmdata.mesh.tensors.interpolation import interpolate, interpolate_fields
from mmdata.mesh.tensors.mesh_tensors import MeshTensors
from mmdata.mesh.tensors.simplices import (
    area_vectors,
    given_normals,
    is_surface,
    missing_normals,
    point_normals,
    unit_vectors,
)
from mmdata.mesh.tensors.textures import is_textured, texture_colors, without_texture

# Points, and their fields.
Cloud = tuple[Tensor, dict[Any, Any]]


def sample_points(mesh: MeshTensors, n: int, rng: np.random.Generator, by: str = BY_SIZE) -> Cloud:
    """Draw a cloud of `n` points `by` size, cells or a field. There must be at least one cell."""
    cell_ids = draw_cells(mesh, n, by, rng)
    cells = take_rows(mesh.cells, cell_ids).long()
    # A flat Dirichlet draw is uniform over a simplex of any dimension.
    weights = torch.from_numpy(rng.dirichlet(np.ones(cells.shape[1]), n)).to(mesh.device)
    point_data = interpolate_fields(mesh.point_data, cells, weights)
    if is_textured(mesh):
        point_data["colors"] = texture_colors(mesh, cell_ids, weights)
    dtype = float_dtype(mesh.points)
    if is_surface(mesh) and ("normals" not in point_data or given_normals(mesh) is not None):
        point_data["normals"] = _sample_normals(mesh, cells, weights, dtype)
    points = interpolate(mesh.points, cells, weights).to(dtype)
    if not points.isfinite().all():
        raise DataError(NOT_FINITE)
    return _cloud(points, point_data, mesh, cell_ids)


def cloud_of_points(mesh: MeshTensors, ids: Tensor) -> Cloud:
    """Return the points `ids` of a compacted mesh as a cloud, with normals and their cells' fields."""
    point_data = share_fields(mesh.point_data)
    if is_surface(mesh) and "normals" not in point_data:
        point_data["normals"] = point_normals(mesh)
    elif (given := given_normals(mesh)) is not None and (missing := missing_normals(given)) is not None:
        # Now, since the cloud will have no triangles to work them out from.
        point_data["normals"] = torch.where(missing, point_normals(mesh).to(given.dtype), given)
    point_data = take_fields(point_data, ids)
    return _cloud(take_rows(mesh.points, ids), point_data, mesh, _first_cells(mesh)[ids])


def _cloud(points: Tensor, point_data: TensorDict, source: MeshTensors, cell_ids: Tensor) -> Cloud:
    """Add each point's cell fields to its own. A name that is taken gets the prefix "cell_"."""
    fields = dict(point_data.items())
    carried = dict(take_fields(without_texture(source).cell_data, cell_ids).items())
    for key, value in carried.items():
        name = key
        while name in fields or (name != key and name in carried):
            name = f"cell_{name}"
        fields[name] = value
    return points, fields


def farthest_point_ids(points: Tensor, n: int, rng: np.random.Generator) -> Tensor:
    """Pick `n` points: a random one, and then always the farthest from those picked so far."""
    from mmdata.mesh.sampling.kernels import farthest_order

    coordinates = np.ascontiguousarray(points.double().numpy(force=True).T)
    if not np.isfinite(coordinates).all():
        raise DataError(NOT_FINITE)
    order = farthest_order(coordinates, int(rng.integers(len(points))), min(n, len(points)))
    return torch.from_numpy(np.resize(order, n)).to(points.device)


def _first_cells(mesh: MeshTensors) -> Tensor:
    """Return the first cell that uses each point of a compacted mesh."""
    owners = torch.arange(mesh.n_cells, device=mesh.device).repeat_interleave(mesh.cells.shape[1])
    first = torch.full((mesh.n_points,), mesh.n_cells, device=mesh.device)
    return first.scatter_reduce_(0, mesh.cells.flatten().long(), owners, "amin")


def _sample_normals(mesh: MeshTensors, triangles: Tensor, weights: Tensor, dtype: torch.dtype) -> Tensor:
    """Interpolate the mesh's normals. Where one is missing or they cancel, use the triangle's."""
    normals = area_vectors(mesh.points, triangles)
    if (given := given_normals(mesh)) is not None:
        blended = interpolate(given, triangles, weights)
        if (missing := missing_normals(blended)) is not None:
            blended = blended.masked_fill(missing, 0)
        normals = torch.where(blended.any(1, keepdim=True), blended, normals)
        dtype = given.dtype if given.is_floating_point() else dtype
    return unit_vectors(normals).to(dtype)

"""Sample a point cloud from a mesh."""

import math
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from mmdata.errors import DataError
from mmdata.mesh.sampling import sizes
from mmdata.mesh.sampling.weights import NOT_FINITE, draw_cells
from mmdata.mesh.tensors.fields import share_fields, take_fields, take_rows
from mmdata.mesh.tensors.inputs import float_dtype
from mmdata.mesh.tensors.interpolation import in_chunks, interpolate, interpolate_fields
from mmdata.mesh.tensors.mesh_tensors import MeshTensors
from mmdata.mesh.tensors.simplices import (
    area_vectors,
    checked_cells,
    given_normals,
    is_surface,
    missing_normals,
    point_normals,
    unit_vectors,
)
from mmdata.mesh.tensors.textures import is_textured, texture_colors, without_texture

# Points, and their fields.
Cloud = tuple[Tensor, dict[Any, Any]]


def sample_points(mesh: MeshTensors, n: int, rng: np.random.Generator, by: str, sums: Tensor | None) -> Cloud:
    """Draw a cloud of `n` points, as `draw_cells` draws their cells. There must be at least one cell."""
    cell_ids = draw_cells(mesh, n, by, rng, sums)
    # Only these cells are checked, so that a draw need not read the others.
    cells = checked_cells(take_rows(mesh.cells, cell_ids), mesh.n_points)
    # A flat Dirichlet draw is uniform over a simplex of any dimension.
    weights = torch.from_numpy(rng.dirichlet(np.ones(cells.shape[1]), n)).to(mesh.device)
    point_data = interpolate_fields(mesh.point_data, cells, weights)
    if is_textured(mesh):
        point_data["colors"] = texture_colors(mesh, cell_ids, weights)
    dtype, given = float_dtype(mesh.points), given_normals(mesh)
    if sizes.suits_kernels(mesh) and given is None and not mesh.points.requires_grad:
        points, normals = _on_triangles(mesh, cells, weights)
        point_data.setdefault("normals", normals)
    else:
        if is_surface(mesh) and ("normals" not in point_data or given is not None):
            point_data["normals"] = in_chunks(lambda *at: _sample_normals(mesh, *at), cells, weights)
        points = in_chunks(lambda *at: interpolate(mesh.points, *at).to(dtype), cells, weights)
    # The extremes are NaN if any value is.
    if not all(math.isfinite(extreme.item()) for extreme in points.detach().aminmax()):
        raise DataError(NOT_FINITE)
    return _cloud(points, point_data, mesh, cell_ids)


def _on_triangles(mesh: MeshTensors, triangles: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return the points with these weights in the triangles, and the triangles' unit normals."""
    from mmdata.mesh.sampling.kernels import place_points

    points, normals = (mesh.points.new_empty(weights.shape) for _ in range(2))
    place_points(*(each.numpy() for each in (mesh.points, triangles.contiguous(), weights, points, normals)))
    return points, normals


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


def _first_cells(mesh: MeshTensors) -> Tensor:
    """Return the first cell that uses each point of a compacted mesh."""
    owners = torch.arange(mesh.n_cells, device=mesh.device).repeat_interleave(mesh.cells.shape[1])
    first = torch.full((mesh.n_points,), mesh.n_cells, device=mesh.device)
    return first.scatter_reduce_(0, mesh.cells.flatten().long(), owners, "amin")


def _sample_normals(mesh: MeshTensors, triangles: Tensor, weights: Tensor) -> Tensor:
    """Interpolate the mesh's normals. Where one is missing or they cancel, use the triangle's."""
    normals, dtype = area_vectors(mesh.points, triangles), float_dtype(mesh.points)
    if (given := given_normals(mesh)) is not None:
        blended = interpolate(given, triangles, weights)
        if (missing := missing_normals(blended)) is not None:
            blended = blended.masked_fill(missing, 0)
        normals = torch.where(blended.any(1, keepdim=True), blended, normals)
        dtype = given.dtype if given.is_floating_point() else dtype
    return unit_vectors(normals).to(dtype)

"""Draw a block of cells, or a cloud of points, from a mesh."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmdata.errors import DataError
from mmdata.mesh.fields import map_fields, take_objects
from mmdata.mesh.mesh import Mesh
from mmdata.mesh.normals import given_normals
from mmdata.mesh.simplices import (
    area_vectors,
    checked_chunks,
    corner_values,
    is_surface,
    relative_sizes,
    unit_vectors,
)
from mmdata.mesh.torch_engine import take_rows


def sample_cells(mesh: Mesh, n: int, rng: np.random.Generator) -> Mesh:
    """`n` consecutive cells, compacted; or `n` consecutive points of a cloud. Nothing else is read."""
    if mesh.n_cells > n:
        return mesh.slice_cells(_cyclic_block(mesh.n_cells, n, rng)).compact()
    if not mesh.n_cells and mesh.n_points > n:
        return mesh.slice_points(_cyclic_block(mesh.n_points, n, rng))
    return mesh.compact()


def sample_points(mesh: Mesh, n: int, rng: np.random.Generator) -> Mesh:
    """A cloud of `n` points spread evenly over the cells, or drawn from the points of a cloud."""
    if not mesh.n_cells:
        return mesh.slice_points(_draw_rows(mesh.n_points, n, rng))
    cells = take_rows(mesh.cells, _draw_cells(mesh, n, rng)).long()
    # A flat Dirichlet draw is uniform over a simplex of any dimension.
    weights = torch.from_numpy(rng.dirichlet(np.ones(cells.shape[1]), n)).to(mesh.device)
    point_data = map_fields(
        mesh.point_data, lambda name, value: _sample_field(name, value, cells, weights), n
    )
    dtype = mesh.points.dtype if mesh.points.is_floating_point() else torch.get_default_dtype()
    if is_surface(mesh):
        point_data["normals"] = _sample_normals(mesh, cells, weights, dtype)
    points = _interpolate(mesh.points, cells, weights).to(dtype)
    return Mesh(points, point_data=point_data, global_data=mesh.global_data)


def _cyclic_block(n_rows: int, n: int, rng: np.random.Generator) -> slice | np.ndarray[Any, Any]:
    """The block wraps around, so that every row is as likely as any other."""
    start = int(rng.integers(n_rows))
    return slice(start, start + n) if start + n <= n_rows else np.arange(start, start + n) % n_rows


def _draw_rows(n_rows: int, n: int, rng: np.random.Generator) -> np.ndarray[Any, Any]:
    """`n` rows in random order. None repeats until all are used."""
    if n <= n_rows:
        return rng.choice(n_rows, n, replace=False)
    return np.resize(rng.permutation(n_rows), n if n_rows else 0)


def _draw_cells(mesh: Mesh, n: int, rng: np.random.Generator) -> Tensor:
    """`n` cell ids, each cell as likely as it is large, in one pass that holds one chunk at a time.

    Each chunk takes over each draw with its share of the size seen so far. The draws start out uniform, which
    is what remains when no cell has any size.
    """
    drawn = rng.integers(mesh.n_cells, size=n)
    total = 0.0
    for start, cells in checked_chunks(mesh):
        cumulative = relative_sizes(mesh.points.detach(), cells).cpu().numpy().cumsum()
        size = float(cumulative[-1])
        total += size
        if not math.isfinite(total):
            raise DataError("cannot sample a mesh that has NaN or infinite coordinates")
        if size > 0:
            taken = rng.choice(n, rng.binomial(n, size / total), replace=False, shuffle=False)
            # The targets lie in (0, size], where a search from the left never ends on a cell without size.
            drawn[taken] = start + cumulative.searchsorted((1 - rng.random(taken.size)) * size)
    return torch.from_numpy(drawn).to(mesh.device)


def _interpolate(values: Tensor, cells: Tensor, weights: Tensor) -> Tensor:
    corners = corner_values(values, cells)
    return (corners * weights.T.reshape(corners.shape[:2] + (1,) * (values.ndim - 1))).sum(0)


def _sample_field(name: str, value: Any, cells: Tensor, weights: Tensor) -> Any:
    if isinstance(value, Tensor):
        if value.is_floating_point() or value.is_complex():
            return _interpolate(value, cells, weights).to(value.dtype)
        if name == "colors" and value.dtype == torch.uint8:
            return _interpolate(value, cells, weights).round().to(torch.uint8)
    # A blend of two labels is not a label.
    nearest = cells.gather(1, weights.argmax(1, keepdim=True))[:, 0]
    return take_rows(value, nearest) if isinstance(value, Tensor) else take_objects(value, nearest)


def _sample_normals(mesh: Mesh, triangles: Tensor, weights: Tensor, dtype: torch.dtype) -> Tensor:
    """The mesh's own normals, blended; or the triangle's, where it has none or they cancel."""
    normals = area_vectors(mesh.points, triangles)
    if (given := given_normals(mesh)) is not None:
        blended = _interpolate(given, triangles, weights)
        normals = torch.where(blended.any(1, keepdim=True), blended, normals)
        dtype = given.dtype if given.is_floating_point() else dtype
    return unit_vectors(normals).to(dtype)

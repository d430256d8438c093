"""The sizes and normals of cells. In float64, so that tiny cells and large offsets keep their digits."""

import warnings
from collections.abc import Iterator

import torch
from torch import Tensor

from mmdata.mesh.tensors.arrays import cells_out_of_range
from mmdata.mesh.tensors.fields import take_rows
from mmdata.mesh.tensors.mesh_tensors import MeshTensors

# A chunk needs a few tens of MiB. Smaller ones make torch's threads meet too often on a busy machine.
# Draws, and the saved sums of cell sizes, depend on this number.
CHUNK_CELLS = 1 << 18
NORMALS, VTK_NORMALS = "normals", "Normals"


def is_surface(mesh: MeshTensors) -> bool:
    """Whether the mesh is triangles in 3D."""
    return mesh.n_cells > 0 and mesh.cells.shape[1] == 3 and mesh.points.shape[1] == 3


def is_volume(mesh: MeshTensors) -> bool:
    return mesh.n_cells > 0 and mesh.cells.shape[1] == 4


def chunks(rows: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Yield each chunk of the rows, after the id of its first."""
    return ((start, rows[start : start + CHUNK_CELLS]) for start in range(0, len(rows), CHUNK_CELLS))


def checked_chunks(mesh: MeshTensors) -> Iterator[tuple[int, Tensor]]:
    """Yield the id of each chunk's first cell, and its cells as int64, checked for range."""
    return ((start, checked_cells(cells, mesh.n_points)) for start, cells in chunks(mesh.cells))


def checked_cells(cells: Tensor, n_points: int) -> Tensor:
    cells = cells.long()
    lowest, highest = cells.aminmax()
    if lowest.item() < 0 or highest.item() >= n_points:
        raise cells_out_of_range(cells, n_points)
    return cells


def corner_values(values: Tensor, cells: Tensor) -> Tensor:
    """Gather `values` at the corners of the cells, with shape (n_corners, n_cells, ...)."""
    return take_rows(values, cells.T.flatten()).view(*cells.T.shape, *values.shape[1:])


def area_vectors(points: Tensor, triangles: Tensor) -> Tensor:
    """Return the normals of 3D triangles, each twice as long as its triangle's area."""
    first, second = _edges(points, triangles)
    return torch.cross(first, second, dim=1)


def point_normals(mesh: MeshTensors) -> Tensor:
    """Return a float32 normal for each point, with shape (n_points, 3).

    These are the `given_normals`, if there are any. Otherwise a triangle mesh in 3D gets unit
    normals, weighted by the areas of the triangles around each point, and any other mesh gets zeros. A given
    normal that is not finite is replaced in the same way.
    """
    if (given := given_normals(mesh)) is None:
        return _computed_normals(mesh)
    given = given.float()
    missing = missing_normals(given)
    return given if missing is None else torch.where(missing, _computed_normals(mesh), given)


def missing_normals(normals: Tensor) -> Tensor | None:
    """Warn of normals that are not finite, and return a mask of them that broadcasts. None if all are."""
    if (finite := normals.isfinite()).all():
        return None
    warnings.warn(
        "a mesh has normals that are NaN or infinite, which are treated as missing: a surface's are worked "
        "out from its triangles, and a cloud's are zero. `mmdata inspect` names the rows",
        stacklevel=1,
    )
    return ~finite.all(dim=-1, keepdim=True)


def _computed_normals(mesh: MeshTensors) -> Tensor:
    if not is_surface(mesh):
        return torch.zeros((mesh.n_points, 3), dtype=torch.float32, device=mesh.device)
    sums = torch.zeros((3, mesh.n_points), dtype=torch.float64, device=mesh.device)
    for _, triangles in checked_chunks(mesh):
        # By component, because torch adds whole rows one call at a time.
        components = area_vectors(mesh.points, triangles).T
        for corner in triangles.T:
            sums.scatter_add_(1, corner.expand(3, -1), components)
    return unit_vectors(sums.T.contiguous()).float()


def given_normals(mesh: MeshTensors) -> Tensor | None:
    """Return the point field "normals", or else VTK's "Normals", if it has a 3D vector for each point."""
    normals = mesh.point_data.get(NORMALS if NORMALS in mesh.point_data else VTK_NORMALS)
    return normals if isinstance(normals, Tensor) and normals.shape == (mesh.n_points, 3) else None


def relative_sizes(points: Tensor, cells: Tensor) -> Tensor:
    """Return each cell's length, area or volume, times a factor that depends only on its corner count."""
    if cells.shape[1] == 3 and points.shape[1] == 3:
        return _lengths(area_vectors(points, cells))
    # The product of each edge's distance from the span of the edges before it, in any dimension.
    sizes = torch.ones(cells.shape[0], dtype=torch.float64, device=cells.device)
    directions: list[Tensor] = []
    for edge in _edges(points, cells):
        for direction in directions:
            edge = edge - (edge * direction).sum(1, keepdim=True) * direction
        sizes = sizes * _lengths(edge)
        directions.append(unit_vectors(edge))
    return sizes


def unit_vectors(vectors: Tensor) -> Tensor:
    """Scale each row to length 1. A zero row stays zero."""
    lengths = _lengths(vectors)
    return vectors / lengths.masked_fill(lengths == 0, 1)[:, None]


def _lengths(vectors: Tensor) -> Tensor:
    lengths: Tensor = torch.linalg.vector_norm(vectors, dim=1)
    return lengths


def _edges(points: Tensor, cells: Tensor) -> Tensor:
    corners = corner_values(points, cells).double()
    return corners[1:] - corners[:1]

"""Renumber a mesh so that what is close in space is close on disk."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from mmdata.errors import DataError
from mmdata.mesh.arrays import Array, cells_array, on_device_of, points_array
from mmdata.mesh.curve import cell_order

if TYPE_CHECKING:
    from mmdata.mesh.mesh import Mesh

ID_FIELD = "original_id"


def reorder(mesh: Mesh, keep_ids: bool) -> Mesh:
    if keep_ids and (ID_FIELD in mesh.point_data or ID_FIELD in mesh.cell_data):
        raise DataError(
            f"the mesh already has a field {ID_FIELD!r}. Rename it, or reorder without keeping ids: "
            "it follows its rows like any other field"
        )
    order = cell_order(points_array(mesh), cells_array(mesh))
    cell_ids = on_device_of(mesh, order if mesh.n_cells else np.arange(0))
    result = mesh.slice_cells(cell_ids)
    point_ids = on_device_of(
        mesh, _by_first_use(cells_array(result), mesh.n_points) if mesh.n_cells else order
    )
    result = result.slice_points(point_ids)
    if keep_ids:
        result.point_data[ID_FIELD], result.cell_data[ID_FIELD] = point_ids, cell_ids
    # Slicing widens the cells, and narrow ones are fewer bytes to read.
    return result.replace(cells=result.cells.to(mesh.cells.dtype))


def _by_first_use(cells: Array, n_points: int) -> Array:
    """Every point's id, with those that no cell uses at the end."""
    from mmdata.mesh.spatial_kernels import list_by_first_use

    is_used, ids = np.zeros(n_points, np.bool_), np.empty(n_points, np.int64)
    n_used = list_by_first_use(cells.ravel(), is_used, ids)
    ids[n_used:] = np.flatnonzero(~is_used)
    return ids

"""Renumber a mesh so that what is close in space is close on disk."""

import numpy as np
import torch

from mmdata.errors import DataError
from mmdata.mesh.slicing.operations import slice_cells, slice_points
from mmdata.mesh.spatial.hilbert import cell_order
from mmdata.mesh.tensors.arrays import Array, cells_array, points_array
from mmdata.mesh.tensors.mesh_tensors import MeshTensors

ID_FIELD = "original_id"


def reorder(mesh: MeshTensors, keep_ids: bool) -> MeshTensors:
    if keep_ids and (ID_FIELD in mesh.point_data or ID_FIELD in mesh.cell_data):
        raise DataError(
            f"the mesh already has a field {ID_FIELD!r}. Rename it, or reorder without keeping ids: "
            "it follows its rows like any other field"
        )
    order = cell_order(points_array(mesh), cells_array(mesh))
    cell_ids = torch.from_numpy(order if mesh.n_cells else np.arange(0)).to(mesh.device)
    result = slice_cells(mesh, cell_ids)
    point_order = _by_first_use(cells_array(result), mesh.n_points) if mesh.n_cells else order
    point_ids = torch.from_numpy(point_order).to(mesh.device)
    result = slice_points(result, point_ids)
    if keep_ids:
        result.point_data[ID_FIELD], result.cell_data[ID_FIELD] = point_ids, cell_ids
    # Slicing widens the cells, and narrow ones are fewer bytes to read.
    return result._replace(cells=result.cells.to(mesh.cells.dtype))


def _by_first_use(cells: Array, n_points: int) -> Array:
    """Return the point ids in the order of their first use, with unused points at the end."""
    from mmdata.mesh.spatial.kernels import list_by_first_use

    is_used, ids = np.zeros(n_points, np.bool_), np.empty(n_points, np.int64)
    n_used = list_by_first_use(cells.ravel(), is_used, ids)
    ids[n_used:] = np.flatnonzero(~is_used)
    return ids

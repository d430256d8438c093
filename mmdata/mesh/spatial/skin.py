"""Extract the boundary surface of a tetrahedral mesh."""

import numpy as np
import torch
from torch import Tensor

from mmdata.mesh.slicing.operations import compact
from mmdata.mesh.tensors.arrays import Array, cells_array
from mmdata.mesh.tensors.fields import take_fields, take_rows
from mmdata.mesh.tensors.mesh_tensors import MeshTensors
from mmdata.mesh.tensors.simplices import area_vectors, is_volume

# The face opposite each corner of a tetrahedron, and then that corner.
_FACES = [[1, 2, 3, 0], [0, 3, 2, 1], [0, 1, 3, 2], [0, 2, 1, 3]]


def skin(mesh: MeshTensors) -> MeshTensors:
    """Return the outward faces that belong to one tetrahedron only, with its cell data, compacted.

    A mesh of any other cells is returned as it is.
    """
    if not is_volume(mesh):
        return mesh
    outer = torch.from_numpy(_unshared_faces(cells_array(mesh), mesh.n_points)).to(mesh.device)
    owners = outer // 4
    corners = take_rows(mesh.cells, owners).long().gather(1, outer.new_tensor(_FACES)[outer % 4])
    faces = corners[:, :3].contiguous()
    if mesh.points.shape[1] == 3:
        faces = _facing_away(mesh.points.detach(), faces, corners[:, 3])
    return compact(mesh._replace(cells=faces, cell_data=take_fields(mesh.cell_data, owners)))


def _unshared_faces(cells: Array, n_points: int) -> Array:
    """Return `4 * cell + corner` for each face that has no twin, in ascending order."""
    from mmdata.mesh.spatial.skin_kernels import list_cells, mark_unshared

    counts = np.zeros(n_points + 1, np.int64)
    list_cells(cells, counts[1:], np.empty(0, np.int64))
    starts = counts.cumsum()
    listed = np.empty(starts[-1], np.int64)
    list_cells(cells, starts.copy(), listed)
    # A listed cell adds three faces at most, so some rows are always empty.
    table = np.full((1 << int(4 * counts.max() + 255).bit_length(), 4), -1)
    is_unshared = np.zeros(cells.size, bool)
    mark_unshared(cells, starts, listed, table, is_unshared)
    return np.flatnonzero(is_unshared)


def _facing_away(points: Tensor, faces: Tensor, apexes: Tensor) -> Tensor:
    to_apex = take_rows(points, apexes).double() - take_rows(points, faces[:, 0]).double()
    inward = (area_vectors(points, faces) * to_apex).sum(1, keepdim=True) > 0
    return torch.where(inward, faces.flip(1), faces)

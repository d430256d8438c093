"""Extract the boundary surface of a tetrahedral mesh."""

import numpy as np
import torch
from torch import Tensor

from mmdata.mesh.slicing.operations import compact
from mmdata.mesh.tensors.fields import take_fields, take_rows
from mmdata.mesh.tensors.mesh_tensors import MeshTensors
from mmdata.mesh.tensors.simplices import area_vectors, checked_chunks

# The face opposite each corner of a tetrahedron.
_FACES = [[1, 2, 3], [0, 3, 2], [0, 1, 3], [0, 2, 1]]


def skin(mesh: MeshTensors) -> MeshTensors:
    """Return the outward faces that belong to one tetrahedron only, with its cell data, compacted.

    A mesh of any other cells is returned as it is.
    """
    if not mesh.n_cells or mesh.cells.shape[1] != 4:
        return mesh
    tetrahedra = torch.cat([cells for _, cells in checked_chunks(mesh)])
    # One with a repeated corner is flat, and would hide its neighbour's face behind two copies of it.
    solid = tetrahedra.sort(1).values.diff(dim=1).all(1).nonzero()[:, 0]
    faces = tetrahedra[solid][:, _FACES].reshape(-1, 3)
    outer = _unshared(faces)
    owners, faces = solid[outer // 4], faces[outer]
    if mesh.points.shape[1] == 3:
        faces = _facing_away(mesh.points.detach(), faces, tetrahedra[owners, outer % 4])
    return compact(mesh._replace(cells=faces, cell_data=take_fields(mesh.cell_data, owners)))


def _unshared(faces: Tensor) -> Tensor:
    corners = np.sort(faces.cpu().numpy(), axis=1)
    order = np.lexsort(corners.T)
    repeats = ~np.diff(corners[order], axis=0).any(1)
    shared = np.zeros(len(order), dtype=bool)
    shared[order[1:][repeats]] = shared[order[:-1][repeats]] = True
    return torch.from_numpy(np.flatnonzero(~shared)).to(faces.device)


def _facing_away(points: Tensor, faces: Tensor, apexes: Tensor) -> Tensor:
    to_apex = take_rows(points, apexes).double() - take_rows(points, faces[:, 0]).double()
    inward = (area_vectors(points, faces) * to_apex).sum(1, keepdim=True) > 0
    return torch.where(inward, faces.flip(1), faces)

"""List the neighbours of each point or cell, as the offsets and indices of an `Adjacency`."""

from collections.abc import Callable

import numpy as np

from mmdata.mesh.tensors.arrays import Array, cells_array
from mmdata.mesh.tensors.mesh_tensors import MeshTensors


def point_to_cells(mesh: MeshTensors) -> tuple[Array, Array]:
    return _incidence(cells_array(mesh), mesh.n_points)


def point_to_points(mesh: MeshTensors) -> tuple[Array, Array]:
    from mmdata.mesh.spatial.neighbor_kernels import link_points

    cells = cells_array(mesh)
    return _count_and_fill(link_points, mesh.n_points, cells, *_incidence(cells, mesh.n_points))


def cell_to_cells(mesh: MeshTensors) -> tuple[Array, Array]:
    from mmdata.mesh.spatial.neighbor_kernels import link_cells

    cells = cells_array(mesh)
    return _count_and_fill(link_cells, mesh.n_cells, cells, *_incidence(cells, mesh.n_points))


def _incidence(cells: Array, n_points: int) -> tuple[Array, Array]:
    from mmdata.mesh.spatial.neighbor_kernels import link_points_to_cells

    return _count_and_fill(link_points_to_cells, n_points, cells)


def _count_and_fill(link: Callable[..., None], n_rows: int, *inputs: Array) -> tuple[Array, Array]:
    offsets = np.zeros(n_rows + 1, np.int64)
    link(*inputs, offsets[1:], np.empty(0, np.int64))
    np.cumsum(offsets, out=offsets)
    indices = np.empty(offsets[-1], np.int64)
    link(*inputs, offsets[:-1].copy(), indices)
    return offsets, indices

"""The running sums of cell sizes, in which a draw by size searches. They start anew in each chunk."""

from collections.abc import Iterator

import numpy as np
import torch

from mmdata.mesh.tensors.arrays import Array, cells_out_of_range
from mmdata.mesh.tensors.mesh_tensors import MeshTensors
from mmdata.mesh.tensors.simplices import checked_chunks, chunks, is_surface, relative_sizes

# torch measures fewer cells in about a millisecond, which is worth neither numba's import nor a stored table.
MANY_CELLS = 1 << 15


def suits_kernels(mesh: MeshTensors) -> bool:
    """Whether it is many triangles, whose points the kernels take without a copy that might not fit.

    Strides must not matter: a store packs its points, and on some CPUs torch rounds unlike the kernels.
    """
    is_plain = mesh.points.is_cpu and mesh.points.dtype in (torch.float32, torch.float64)
    return is_plain and is_surface(mesh) and mesh.n_cells >= MANY_CELLS


def size_sums(mesh: MeshTensors) -> Iterator[Array]:
    """Yield the sums of each chunk. The cells are checked for range."""
    if suits_kernels(mesh):
        return _area_sums(mesh)
    points = mesh.points.detach()
    return (relative_sizes(points, cells).cpu().numpy().cumsum() for _, cells in checked_chunks(mesh))


def all_size_sums(mesh: MeshTensors) -> Array:
    return np.concatenate([np.empty(0), *size_sums(mesh)])


def find_cells(sums: Array, targets: Array) -> Array:
    """Return the place of the first of a chunk's sums that reaches each target."""
    if len(sums) < MANY_CELLS:
        return sums.searchsorted(targets)
    from mmdata.mesh.sampling.kernels import search

    return search(sums, targets)


def _area_sums(mesh: MeshTensors) -> Iterator[Array]:
    from mmdata.mesh.sampling.kernels import sum_areas

    points = mesh.points.detach().numpy()
    for _, cells in chunks(mesh.cells):
        sums = np.empty(len(cells))
        if not sum_areas(points, cells.long().contiguous().numpy(), sums):
            raise cells_out_of_range(cells.long(), mesh.n_points)
        yield sums

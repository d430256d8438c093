"""Which points and cells are neighbours."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from mmdata.errors import DataError
from mmdata.mesh.arrays import Array, cells_array, on_device_of
from mmdata.mesh.inputs import as_integers
from mmdata.mesh.structure import Structure

if TYPE_CHECKING:
    from mmdata.mesh.mesh import Mesh


@dataclass(frozen=True, eq=False, repr=False)
class Adjacency(Structure):
    """A list of neighbours for each point or cell: those of `i` are `indices[offsets[i] : offsets[i + 1]]`.

    >>> links = Adjacency([0, 2, 2, 3], [1, 2, 0])
    >>> len(links), links[0].tolist(), links.tolist()
    (3, [1, 2], [[1, 2], [], [0]])
    """

    offsets: Tensor
    indices: Tensor

    def __post_init__(self) -> None:
        for name, given in self._tensors().items():
            object.__setattr__(self, name, as_integers(given, name))
        if self.offsets.device != self.indices.device:
            raise DataError(f"offsets is on {self.offsets.device}, but indices on {self.indices.device}")
        # Only the ends, so that a stored one opens at once. The rest is checked as it is read.
        if not len(self.offsets) or (
            self.offsets.is_cpu and (self.offsets[0] != 0 or self.offsets[-1] != len(self.indices))
        ):
            raise DataError(f"offsets must run from 0 to the number of indices, {len(self.indices)}")

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> Tensor:
        row = range(len(self))[operator.index(index)]
        return self.indices[self._span(*self.offsets[row : row + 2].tolist())]

    def tolist(self) -> list[list[int]]:
        """The neighbours of each point or cell, as Python lists."""
        indices = self.indices.tolist()
        return [indices[self._span(start, stop)] for start, stop in pairwise(self.offsets.tolist())]

    def _span(self, start: int, stop: int) -> slice:
        if not 0 <= start <= stop <= len(self.indices):
            raise DataError(f"offsets must ascend from 0 to {len(self.indices)}, but {stop} follows {start}")
        return slice(start, stop)

    def __repr__(self) -> str:
        return f"Adjacency(n_rows={len(self)}, n_indices={len(self.indices)})"


def point_to_cells(mesh: Mesh) -> Adjacency:
    return _adjacency(mesh, *_incidence(cells_array(mesh), mesh.n_points))


def point_to_points(mesh: Mesh) -> Adjacency:
    from mmdata.mesh.adjacency_kernels import link_points

    return _linked(mesh, link_points, mesh.n_points)


def cell_to_cells(mesh: Mesh) -> Adjacency:
    from mmdata.mesh.adjacency_kernels import link_cells

    return _linked(mesh, link_cells, mesh.n_cells)


def _linked(mesh: Mesh, link: Callable[..., None], n_rows: int) -> Adjacency:
    cells = cells_array(mesh)
    return _adjacency(mesh, *_count_and_fill(link, n_rows, cells, *_incidence(cells, mesh.n_points)))


def _incidence(cells: Array, n_points: int) -> tuple[Array, Array]:
    from mmdata.mesh.adjacency_kernels import link_points_to_cells

    return _count_and_fill(link_points_to_cells, n_points, cells)


def _count_and_fill(link: Callable[..., None], n_rows: int, *inputs: Array) -> tuple[Array, Array]:
    offsets = np.zeros(n_rows + 1, np.int64)
    link(*inputs, offsets[1:], np.empty(0, np.int64))
    np.cumsum(offsets, out=offsets)
    indices = np.empty(offsets[-1], np.int64)
    link(*inputs, offsets[:-1].copy(), indices)
    return offsets, indices


def _adjacency(mesh: Mesh, offsets: Array, indices: Array) -> Adjacency:
    return Adjacency(on_device_of(mesh, offsets), on_device_of(mesh, indices))

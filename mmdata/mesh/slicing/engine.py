"""The interface of a slicing engine, which computes the indices of a slice."""

from typing import NamedTuple, Protocol

from torch import Tensor

from mmdata.mesh.slicing.selection import Selection

# A table over the points is used until they outnumber both the cell entries and the kept points this many
# times. Past that, clearing it would cost more than the slice.
SPARSE_RATIO = 64


class SliceIds(NamedTuple):
    """The old ids of the points and cells that a slice keeps, and those cells renumbered. All are int64."""

    point_ids: Tensor
    cell_ids: Tensor | None
    cells: Tensor


class Engine(Protocol):
    """Computes a slice's indices. All engines agree, and raise DataError for an index out of range."""

    def keep_points(self, cells: Tensor, n_points: int, selection: Selection, list_cells: bool) -> SliceIds:
        """Keep the selected points and the cells among them. `cell_ids` may be None unless `list_cells`."""

    def keep_cells(
        self, cells: Tensor, n_points: int, selection: Selection, list_cells: bool
    ) -> tuple[Tensor | None, Tensor]:
        """Return the selected cells' ids, which may be None unless `list_cells`, and those cells as int64."""

    def keep_used_points(self, cells: Tensor, n_points: int) -> tuple[Tensor, Tensor]:
        """Return the sorted ids of the points that some cell uses, and the cells renumbered."""

    def take(self, tensor: Tensor, ids: Tensor) -> Tensor:
        """Gather the rows `ids` into a new tensor."""

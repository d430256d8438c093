"""What slicing needs from the code that does its index work."""

from typing import NamedTuple, Protocol

from torch import Tensor

from mmdata.mesh.slicing.selection import Selection

# A table over the points is used until they outnumber both the cell entries and the kept points this many
# times. Past that, clearing it would cost more than the slice.
SPARSE_RATIO = 64


class Kept(NamedTuple):
    """The old ids of the points and cells that a slice keeps, and those cells renumbered. All are int64."""

    point_ids: Tensor
    cell_ids: Tensor | None
    cells: Tensor


class Engine(Protocol):
    """Every engine gives the same results, and raises DataError for an index out of range."""

    def keep_points(self, cells: Tensor, n_points: int, selection: Selection, list_cells: bool) -> Kept:
        """What is left when only the selected points are kept. `cell_ids` may be None unless `list_cells`."""

    def keep_cells(self, cells: Tensor, n_points: int, selection: Selection) -> tuple[Tensor, Tensor]:
        """The ids of the selected cells, and those cells as int64."""

    def keep_used_points(self, cells: Tensor, n_points: int) -> tuple[Tensor, Tensor]:
        """The ascending ids of the points that at least one cell uses, and the cells renumbered."""

    def take(self, tensor: Tensor, ids: Tensor) -> Tensor:
        """A copy of the rows `ids`."""

"""The Adjacency class: neighbour lists in compressed sparse row (CSR) form."""

import operator
from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor

from mmdata.errors import DataError
from mmdata.mesh.saveable import Structure
from mmdata.mesh.tensors.inputs import as_integers


@dataclass(frozen=True, eq=False, repr=False)
class Adjacency(Structure):
    """A list of neighbours for each point or cell: those of `i` are `indices[offsets[i] : offsets[i + 1]]`.

    >>> links = Adjacency([0, 2, 2, 3], [1, 2, 0])
    >>> len(links), links[0].tolist(), links.tolist()
    (3, [1, 2], [[1, 2], [], [0]])
    """

    _MEMBERS = ("offsets", "indices")

    offsets: Tensor
    indices: Tensor

    def __post_init__(self) -> None:
        self._assign(as_integers(self.offsets, "offsets"), as_integers(self.indices, "indices"))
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
        """Return the neighbours of each point or cell as Python lists."""
        indices = self.indices.tolist()
        return [indices[self._span(start, stop)] for start, stop in pairwise(self.offsets.tolist())]

    def _span(self, start: int, stop: int) -> slice:
        if not 0 <= start <= stop <= len(self.indices):
            raise DataError(f"offsets must ascend from 0 to {len(self.indices)}, but {stop} follows {start}")
        return slice(start, stop)

    def __repr__(self) -> str:
        return f"Adjacency(n_rows={len(self)}, n_indices={len(self.indices)})"

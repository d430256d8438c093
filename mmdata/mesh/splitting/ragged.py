"""Rows of differing lengths, such as the corners of polygons."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mmdata.errors import DataError

Array = NDArray[Any]
Fields = dict[str, Array]


@dataclass
class Ragged:
    """A ragged array: `values` holds the rows one after another, and `sizes` their lengths."""

    values: Array
    sizes: Array

    @classmethod
    def from_table(cls, table: Array) -> "Ragged":
        return cls(table.reshape(-1), np.broadcast_to(table.shape[1], len(table)))

    @property
    def starts(self) -> Array:
        return np.asarray(np.cumsum(self.sizes) - self.sizes)

    @property
    def width(self) -> int | None:
        """The length that all rows share, if there is one."""
        sizes = self.sizes if self.sizes.strides[0] else self.sizes[:1]  # A table's are all one number.
        return int(sizes[0]) if len(sizes) and (sizes == sizes[0]).all() else None

    @property
    def rows(self) -> Array:
        """The row that each value is in."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)


def runs(starts: Array, sizes: Array, step: int = 1) -> Array:
    """Concatenate ranges of indices: `sizes[i]` of them from `starts[i]`, `step` apart."""
    shifts = starts - (np.cumsum(sizes) - sizes) * step
    return np.asarray(np.repeat(shifts, sizes) + np.arange(0, int(sizes.sum()) * step, step))


def check_indices(indices: Array, count: int, what: str = "vertex") -> None:
    # Seen as unsigned, a negative index is huge, so one pass checks both ends.
    if indices.size and indices.astype(np.int64, copy=False).view(np.uint64).max() >= count:
        bad = indices[(indices < 0) | (indices >= count)][0]
        raise DataError(f"{what} index {bad} is out of range: there are {count}, counted from 0")

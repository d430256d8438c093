"""Rows of differing lengths, such as the corners of polygons."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Fields = dict[str, Array]


@dataclass
class Ragged:
    """`values` holds the rows one after another, and `sizes` their lengths."""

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
        return int(self.sizes[0]) if len(self.sizes) and (self.sizes == self.sizes[0]).all() else None


def runs(starts: Array, sizes: Array, step: int = 1) -> Array:
    """One run of indices after another: `sizes[i]` of them from `starts[i]`, `step` apart."""
    shifts = starts - (np.cumsum(sizes) - sizes) * step
    return np.asarray(np.repeat(shifts, sizes) + np.arange(0, int(sizes.sum()) * step, step))

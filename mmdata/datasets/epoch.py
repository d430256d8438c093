"""The epoch of a dataset, as its loader workers see it."""

import multiprocessing.context
import multiprocessing.sharedctypes
import operator
from ctypes import c_int64
from typing import Any


class _SharedInteger:
    """Shared with child processes, and copied by any other pickle. Thousands of them take one descriptor."""

    def __init__(self, value: int = 0) -> None:
        self.cell = multiprocessing.sharedctypes.RawValue(c_int64, value)

    def __reduce__(self) -> tuple[Any, ...]:
        if multiprocessing.context.get_spawning_popen() is None:
            return _SharedInteger, (self.cell.value,)
        return _SharedInteger, (), {"cell": self.cell}


class HasEpoch:
    """Keeps the epoch in shared memory, since a persistent worker's copy of a dataset is made only once."""

    def __init__(self) -> None:
        self._epoch = _SharedInteger()

    @property
    def epoch(self) -> int:
        return int(self._epoch.cell.value)

    def set_epoch(self, epoch: int) -> None:
        """Give random transforms fresh draws, also in workers that are running. Call it between passes."""
        self._epoch.cell.value = operator.index(epoch)

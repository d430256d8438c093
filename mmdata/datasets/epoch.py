"""The epoch of a dataset, as its loader workers see it."""

import multiprocessing.context
import multiprocessing.sharedctypes
from ctypes import c_int64
from numbers import Integral
from typing import Any

from torch.utils.data import ConcatDataset, Subset

from mmdata.errors import DataError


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
        """The epoch that `set_epoch` last set, and 0 before that."""
        return int(self._epoch.cell.value)

    def set_epoch(self, epoch: int) -> None:
        """Give random transforms fresh draws, also in workers that are running. Call it between passes."""
        self._epoch.cell.value = whole_number("epoch", epoch)


def pass_epoch(dataset: object, epoch: int) -> None:
    """Set the epoch of a dataset that has one, also inside torch's wrappers, which do not pass it on."""
    if hasattr(dataset, "set_epoch"):
        dataset.set_epoch(epoch)
    elif isinstance(dataset, Subset):
        pass_epoch(dataset.dataset, epoch)
    elif isinstance(dataset, ConcatDataset):
        for part in dataset.datasets:
            pass_epoch(part, epoch)


def whole_number(name: str, value: object, *, least: int = 0, most: int = 2**63 - 1) -> int:
    """`value` as an int, or a DataError if it is no integer within the bounds."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise DataError(f"{name} must be an integer from {least} to {most}, not {value!r}")
    return int(value)

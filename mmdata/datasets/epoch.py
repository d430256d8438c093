"""The epoch of a dataset, as its loader workers see it."""

import copy
import multiprocessing.context
import multiprocessing.sharedctypes
import os
import warnings
from collections.abc import Sequence
from ctypes import Structure, c_double, c_int64
from numbers import Integral
from typing import Any, Self

from mmdata.datasets.wrappers import children_of, leaves
from mmdata.errors import DataError
from mmdata.transforms.meshes.compose import is_random

# Above 1, since a look at the first batch and a sampler's padding read some samples twice.
_MOST_PASSES_AN_EPOCH = 1.5


class _Cell(Structure):
    _fields_ = (("value", c_int64), ("passes", c_double))


class _SharedEpoch:
    """Shared with child processes, and copied by any other pickle. Thousands of them take one descriptor."""

    def __init__(self, value: int = 0) -> None:
        self.cell = multiprocessing.sharedctypes.RawValue(_Cell, value)

    def __reduce__(self) -> tuple[Any, ...]:
        if multiprocessing.context.get_spawning_popen() is None:
            return _SharedEpoch, (self.cell.value,)
        return _SharedEpoch, (), {"cell": self.cell}


class WatchesEpoch:
    """Warns when a loader goes through random samples again, and nobody has set the epoch in between."""

    def __getitems__(self: Any, indices: Sequence[int]) -> list[Any]:
        # Only a DataLoader calls this. Each rank reads its own share of a pass.
        share = len(indices) * int(os.environ.get("WORLD_SIZE") or 1) / max(len(self), 1)
        for part in (leaf for leaf in leaves(self) if isinstance(leaf, HasEpoch) and varies_by_epoch(leaf)):
            if part._epoch.cell.passes >= _MOST_PASSES_AN_EPOCH:
                warnings.warn(
                    f"the samples of epoch {part.epoch} are being read again, with the same random draws: "
                    "call the dataset's set_epoch before each pass",
                    stacklevel=1,
                )
            part._epoch.cell.passes += min(share, 1)
        return [self[index] for index in indices]


class HasEpoch(WatchesEpoch):
    """Keeps the epoch in shared memory, since a persistent worker's copy of a dataset is made only once."""

    def __init__(self) -> None:
        self._epoch = _SharedEpoch()

    @property
    def epoch(self) -> int:
        """The epoch that `set_epoch` last set, and 0 before that."""
        return int(self._epoch.cell.value)

    def set_epoch(self, epoch: int) -> None:
        """Give random transforms fresh draws, also in workers that are running. Call it between passes."""
        self._epoch.cell.value = whole_number("epoch", epoch)
        self._epoch.cell.passes = 0

    def at_first_epoch(self) -> Self:
        """A copy at epoch 0, whose epoch is set apart from this dataset's."""
        dataset = copy.copy(self)
        dataset._epoch = _SharedEpoch()
        return dataset


def varies_by_epoch(dataset: object) -> bool:
    """Whether the dataset says that it is random, as a store can, or has a random transform of media."""
    # A user's own dataset may have an attribute of this name, which the epoch does not seed.
    if isinstance(dataset, HasEpoch) and getattr(dataset, "image_transform", None) is not None:
        return True
    return getattr(dataset, "random", None) is True or is_random(getattr(dataset, "mesh_transform", None))


def pass_epoch(dataset: object, epoch: int) -> None:
    """Set the epoch of a dataset that has one, also inside torch's wrappers, which do not pass it on."""
    if hasattr(dataset, "set_epoch"):
        dataset.set_epoch(epoch)
    else:
        for child in children_of(dataset):
            pass_epoch(child, epoch)


def whole_number(name: str, value: object, *, least: int = 0, most: int = 2**63 - 1) -> int:
    """`value` as an int, or a DataError if it is no integer within the bounds."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise DataError(f"{name} must be an integer from {least} to {most}, not {value!r}")
    return int(value)

"""Which samples share a pack, decided from their sizes alone."""

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Plan:
    """Pack `n` holds the samples `indices[offsets[n] : offsets[n + 1]]`."""

    indices: np.ndarray
    offsets: np.ndarray

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, pack: int) -> list[int]:
        return [int(index) for index in self.indices[self.offsets[pack] : self.offsets[pack + 1]]]

    def totals(self, sizes: np.ndarray) -> np.ndarray:
        """The sum of `sizes` over the samples of each pack."""
        return np.diff(np.concatenate([[0], np.cumsum(sizes[self.indices])])[self.offsets])


def plan_packs(sizes: np.ndarray, limits: np.ndarray) -> Plan:
    """First fit, largest first. `sizes` has a row a sample and a column a limit, and none exceeds its limit."""
    from mmdata.datasets.pack_kernels import first_fit

    shares = sizes / limits
    order = np.lexsort((-shares.sum(axis=1), -shares.max(axis=1)))
    opened = first_fit(np.ascontiguousarray(sizes[order]), limits)
    # Packs take the order of their largest samples in the dataset, so that long ones do not all come first.
    largest = order[np.flatnonzero(np.diff(np.maximum.accumulate(opened), prepend=-1))]
    packs = np.empty_like(opened)
    packs[order] = largest.argsort().argsort()[opened]
    return Plan(packs.argsort(kind="stable"), np.concatenate([[0], np.bincount(packs).cumsum()]))


def plan_first_packs(sizes: np.ndarray, limits: np.ndarray, max_packs: int) -> Plan:
    """The plan of as many of the first samples as fit. A cut of the whole plan would favour some lengths."""
    at_most = int((sizes.cumsum(axis=0) <= limits * float(max_packs)).all(axis=1).sum())
    n_samples = bisect_right(
        range(1, at_most + 1), max_packs, key=lambda n: len(plan_packs(sizes[:n], limits))
    )
    return plan_packs(sizes[:n_samples], limits)

"""Which samples share a pack, decided from their sizes alone."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

# A sample looks for room only within its group, so time is linear. A group wastes about half a pack.
_PACKS_OF_A_GROUP = 500
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True, eq=False)
class PackPlan:
    """Pack `n` holds the samples `indices[offsets[n] : offsets[n + 1]]`."""

    indices: np.ndarray
    offsets: np.ndarray

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, pack: int) -> list[int]:
        return [int(index) for index in self.indices[self.offsets[pack] : self.offsets[pack + 1]]]

    def totals(self, sizes: np.ndarray) -> np.ndarray:
        """The sum of `sizes` over the samples of each pack."""
        return np.add.reduceat(sizes[self.indices], self.offsets[:-1])


def plan_packs(sizes: np.ndarray, limits: np.ndarray) -> PackPlan:
    """Assign samples to packs. `sizes` has a row a sample and a column a limit, and none exceeds it."""
    shares = sizes / limits
    n_groups = int(shares.sum(axis=0).max()) // _PACKS_OF_A_GROUP + 1
    return min((_first_fit_plan(sizes, limits, order, n_groups) for order in _orders(shares)), key=len)


def plan_packs_within(sizes: np.ndarray, limits: np.ndarray, lengths: Sequence[int]) -> PackPlan:
    """Plan runs of samples that have these lengths, so that no pack holds samples of two."""
    indices, offsets, start = [np.empty(0, np.int64)], [np.zeros(1, np.int64)], 0
    for length in lengths:
        plan = plan_packs(sizes[start : start + length], limits)
        indices.append(plan.indices + start)
        offsets.append(plan.offsets[1:] + start)
        start += length
    return PackPlan(np.concatenate(indices), np.concatenate(offsets))


def _orders(shares: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the orders in which to try first fit. Largest first is best until caps are tight."""
    yield np.lexsort((-shares.sum(axis=1), -shares.max(axis=1)))
    if (media := shares[:, 1:].max(axis=1, initial=0)).any():
        # Then it leaves short samples that fill a pack's cap but not its tokens. So media go first, with
        # long and short samples mixed, and text fills what they leave.
        scattered = np.arange(len(shares)) * _GOLDEN_RATIO % 1
        yield np.lexsort((np.where(media > 0, scattered, -shares[:, 0]), -media))


def _first_fit_plan(sizes: np.ndarray, limits: np.ndarray, order: np.ndarray, n_groups: int) -> PackPlan:
    from mmdata.batching.pack_kernels import first_fit

    # Packs take the dataset's order of the samples that opened them, so long ones do not all come first.
    openers = np.empty_like(order)
    openers[order] = order[first_fit(np.ascontiguousarray(sizes[order]), limits, n_groups)]
    counts = np.bincount(openers)
    return PackPlan(openers.argsort(kind="stable"), np.concatenate([[0], counts[counts > 0].cumsum()]))


def plan_first_packs(sizes: np.ndarray, limits: np.ndarray, max_packs: int) -> PackPlan:
    """Plan as many of the first samples as fit. Cutting the whole plan would favour some lengths."""
    at_most = int((sizes.cumsum(axis=0) <= limits * float(max_packs)).all(axis=1).sum())
    n_samples = bisect_right(
        range(1, at_most + 1), max_packs, key=lambda n: len(plan_packs(sizes[:n], limits))
    )
    return plan_packs(sizes[:n_samples], limits)

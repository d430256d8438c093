"""Datasets, each repeated or thinned to its share of a mix."""

import copy
import math
import warnings
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import torch
from torch.utils.data import IterableDataset

from mmdata.datasets.epoch import whole_number
from mmdata.datasets.joined import JoinedDataset
from mmdata.datasets.order import Purpose, permutation
from mmdata.datasets.sizes import checked_length, sample_sizes
from mmdata.errors import DataError
from mmdata.reprs import counted, listed


class MixedDataset(JoinedDataset):
    """Several datasets in exact proportions. They lie one after another, so shuffle with a sampler.

    An index names the same sample in every epoch, which lets a mix be packed and grouped by length.

    Args:
        datasets: Datasets with lengths.
        weights: Each dataset's share of the samples, in any unit.
        num_samples: The length. By default the least that holds every sample; less gives a warning.
        seed: Picks the samples that a dataset gives once more than the others.

    Attributes:
        counts: How many of the samples come from each dataset.
    """

    def __init__(
        self,
        datasets: Iterable[Any],
        weights: Iterable[float],
        *,
        num_samples: int | None = None,
        seed: int = 0,
    ) -> None:
        datasets = list(datasets)
        self._lengths = _checked_lengths(datasets)
        shares = _shares(weights, len(datasets))
        if num_samples is None:
            num_samples = _covering_total(self._lengths, shares)
        self.counts = _apportion(whole_number("num_samples", num_samples, least=1), shares)
        self.seed = whole_number("seed", seed)
        super().__init__(datasets, self.counts)
        for part, (count, length) in enumerate(zip(self.counts, self._lengths, strict=True)):
            if count < length:
                warnings.warn(
                    f"the mix leaves out {length - count} of the {length} samples of dataset {part}, the "
                    "same in every epoch. Without num_samples it holds them all",
                    stacklevel=2,
                )

    @property
    def packed(self) -> bool:
        """Whether the samples are packs. torchtune's recipes ask a dataset for this."""
        return all(getattr(dataset, "packed", False) for dataset in self.datasets)

    @cached_property
    def sizes(self) -> dict[str, torch.Tensor]:
        """The "tokens", "images" and "mesh_points" of each sample. A repeated one is measured once."""
        parts = [(sample_sizes(dataset), self._indices(part)) for part, dataset in enumerate(self.datasets)]
        return {name: torch.cat([sizes[name][indices] for sizes, indices in parts]) for name in parts[0][0]}

    def with_children(self, children: Iterable[Any]) -> Self:
        """The same mix of other datasets, which must have the lengths of this one's."""
        mix = copy.copy(self)
        mix.datasets = list(children)
        return mix

    @cached_property
    def _extras(self) -> list[np.ndarray]:
        """For each dataset, the samples that follow its whole copies."""
        return [
            np.sort(permutation(length, self.seed, Purpose.MIX, part)[: count % length])
            for part, (count, length) in enumerate(zip(self.counts, self._lengths, strict=True))
        ]

    def _indices(self, part: int) -> torch.Tensor:
        copies = torch.arange(self._lengths[part]).repeat(self.counts[part] // self._lengths[part])
        return torch.cat([copies, torch.from_numpy(self._extras[part])])

    def _index_in(self, part: int, position: int) -> int:
        copy, inner = divmod(position, self._lengths[part])
        return int(self._extras[part][inner]) if copy == self.counts[part] // self._lengths[part] else inner

    def __getstate__(self) -> dict[str, Any]:
        # These grow with the data, and a worker can make them again.
        return {name: value for name, value in vars(self).items() if name not in ("sizes", "_extras")}

    def __repr__(self) -> str:
        parts = listed(map("{:,} from {:,}".format, self.counts, self._lengths))
        return f"MixedDataset({counted(len(self), 'sample')}: {parts})"


def _checked_lengths(datasets: Sequence[Any]) -> list[int]:
    if not datasets:
        raise DataError("there are no datasets to mix")
    for part, dataset in enumerate(datasets):
        if isinstance(dataset, IterableDataset):
            raise DataError(f"dataset {part} is a stream, which has no length: prepare it first")
        if not checked_length(dataset):
            raise DataError(f"dataset {part} is empty, so it cannot fill its share")
    return [len(dataset) for dataset in datasets]


def _shares(given: Iterable[float], n_datasets: int) -> list[Fraction]:
    values = given.tolist() if isinstance(given, torch.Tensor) else given
    if not isinstance(values, Iterable):
        raise DataError(f"weights must be a list with a number for each dataset, not {given!r}")
    weights = list(values)
    if len(weights) != n_datasets:
        raise DataError(f"there are {n_datasets} datasets, but {len(weights)} weights")
    if not all(isinstance(weight, Real) and 0 < float(weight) < math.inf for weight in weights):
        raise DataError(f"weights must be positive, finite numbers, not {weights!r}")
    exact = [Fraction(float(weight)) for weight in weights]
    total = sum(exact)
    return [weight / total for weight in exact]


def _covering_total(lengths: Sequence[int], shares: Sequence[Fraction]) -> int:
    """The least total at which each dataset's share is at least its length."""
    needed = max(length / share for length, share in zip(lengths, shares, strict=True))
    # 0.7 is not quite seven tenths, which must not cost a sample more. Apportioning rounds the gap up.
    return math.ceil(needed - Fraction(1, 10**6))


def _apportion(total: int, shares: Sequence[Fraction]) -> list[int]:
    """Whole counts with this total. The largest remainders round up."""
    counts = [math.floor(total * share) for share in shares]
    by_remainder = sorted(range(len(shares)), key=lambda part: counts[part] - total * shares[part])
    for part in by_remainder[: total - sum(counts)]:
        counts[part] += 1
    return counts

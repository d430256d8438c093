"""Datasets, one after another."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import torch
from torch.utils.data import Dataset, IterableDataset

from mmdata.datasets.epoch import pass_epoch
from mmdata.datasets.sample import Sample, checked_index
from mmdata.datasets.sizes import SIZE_NAMES, sample_sizes
from mmdata.errors import DataError
from mmdata.messages.message import Message


class ConcatDataset(Dataset[Sample]):
    """The samples of several datasets, numbered through."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if any(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise DataError("a stream has no length: join streams with torch.utils.data.ChainDataset")
        self._starts = [0, *accumulate(map(len, self.datasets))]

    @property
    def packed(self) -> bool:
        """Whether the items are packs. torchtune's recipes choose their collate function by it."""
        return any(getattr(dataset, "packed", False) for dataset in self.datasets)

    @property
    def sizes(self) -> dict[str, torch.Tensor]:
        """The "tokens", "images" and "mesh_points" of each sample. Datasets without `sizes` are built."""
        parts = [sample_sizes(dataset) for dataset in self.datasets or [[]]]
        return {name: torch.cat([part[name] for part in parts]) for name in SIZE_NAMES}

    def set_epoch(self, epoch: int) -> None:
        """Pass the epoch on to each dataset that takes one."""
        for dataset in self.datasets:
            pass_epoch(dataset, epoch)

    def messages(self, index: int) -> list[Message]:
        """The conversation of this sample, if its dataset has conversations."""
        dataset, inner = self._find(index)
        return list(dataset.messages(inner))

    def _find(self, index: int) -> tuple[Any, int]:
        index = checked_index(index, len(self))
        part = bisect_right(self._starts, index) - 1
        return self.datasets[part], index - self._starts[part]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Sample:
        dataset, inner = self._find(index)
        sample: Sample = dataset[inner]
        return sample

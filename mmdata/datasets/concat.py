"""Datasets, one after another."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from torch.utils.data import Dataset, IterableDataset

from mmdata.datasets.sample import Sample, checked_index
from mmdata.errors import DataError
from mmdata.messages.message import Message


class ConcatDataset(Dataset[Sample]):
    """The samples of several datasets, numbered through."""

    # torchtune's recipes ask a dataset for this.
    packed = False

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if any(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise DataError("a stream has no length: join streams with torch.utils.data.ChainDataset")
        self._starts = [0, *accumulate(map(len, self.datasets))]

    def set_epoch(self, epoch: int) -> None:
        """Pass the epoch on to each dataset that takes one."""
        for dataset in self.datasets:
            if hasattr(dataset, "set_epoch"):
                dataset.set_epoch(epoch)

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

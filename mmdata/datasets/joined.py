"""What datasets that are made of other datasets share."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from torch.utils.data import Dataset

from mmdata.datasets.epoch import WatchesEpoch, pass_epoch
from mmdata.datasets.sample import Sample, checked_index
from mmdata.datasets.sizes import known_sizes
from mmdata.errors import DataError
from mmdata.messages.message import Message


class JoinedDataset(WatchesEpoch, Dataset[Sample]):
    """A run of samples from each dataset in turn. `counts` are the lengths of the runs."""

    def __init__(self, datasets: list[Any], counts: Iterable[int]) -> None:
        self.datasets = datasets
        self._starts = [0, *accumulate(counts)]

    def set_epoch(self, epoch: int) -> None:
        """Pass the epoch on to each dataset that takes one."""
        for dataset in self.datasets:
            pass_epoch(dataset, epoch)

    def messages(self, index: int) -> list[Message]:
        """The conversation of this sample. It is a DataError if its dataset, such as a store, has none."""
        dataset, inner = self._find(index)
        if not hasattr(dataset, "messages"):
            raise DataError(
                f"sample {index} is from a {type(dataset).__name__}, which has no messages. For a store or "
                "packs, ask the dataset that they were made from"
            )
        return list(dataset.messages(inner))

    def children(self) -> list[Any]:
        """The datasets that the samples come from."""
        return self.datasets

    @property
    def has_sizes(self) -> bool:
        """Whether `sizes` is known without building samples."""
        return all(known_sizes(dataset) is not None for dataset in self.datasets)

    def _index_in(self, part: int, position: int) -> int:
        """Which of its dataset's samples stands at this position of a run."""
        return position

    def locate(self, index: int) -> tuple[int, int]:
        """The number of the dataset that this sample comes from, and its index there."""
        index = checked_index(index, len(self))
        part = bisect_right(self._starts, index) - 1
        return part, self._index_in(part, index - self._starts[part])

    def _find(self, index: int) -> tuple[Any, int]:
        part, inner = self.locate(index)
        return self.datasets[part], inner

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Sample:
        dataset, inner = self._find(index)
        sample: Sample = dataset[inner]
        return sample

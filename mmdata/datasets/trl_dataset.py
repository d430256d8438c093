"""Our samples in the one class of dataset that TRL takes."""

from collections.abc import Iterator, Sequence, Sized
from typing import Any, NoReturn

import datasets
import pyarrow as pa
from torch.utils.data import IterableDataset

from mmdata.datasets.epoch import pass_epoch
from mmdata.datasets.sample import Sample
from mmdata.errors import DataError


class TRLDataset(datasets.Dataset):  # type: ignore[misc]
    """A dataset, a store or packs, as a `datasets.Dataset` for TRL's `SFTTrainer`. No sample is copied.

    It only gives samples. Select, split and mix them before you wrap them.
    """

    def __init__(self, dataset: Any) -> None:
        if isinstance(dataset, IterableDataset | str) or not isinstance(dataset, Sized):
            raise DataError("TRLDataset takes a dataset that has a length. For a stream, give it its store")
        super().__init__(pa.table({"sample": pa.nulls(len(dataset))}))
        # TRL refuses to tokenize, mask or cut a dataset with a transform. Copies of the table keep it too.
        self.set_transform(_refuse_copy)
        self.dataset: Any = dataset

    def set_epoch(self, epoch: int) -> None:
        """Pass the epoch on to the dataset."""
        pass_epoch(self.dataset, epoch)

    def children(self) -> list[Any]:
        """The wrapped dataset, in a list."""
        return [self.dataset]

    def with_children(self, children: Sequence[Any]) -> "TRLDataset":
        """A TRLDataset of the one dataset in `children`."""
        return TRLDataset(*children)

    def map(self, *arguments: Any, **options: Any) -> NoReturn:
        """Refused: change the samples in a transform."""
        _refuse_copy(self)

    def __getitem__(self, index: int) -> Sample:
        sample: Sample = self.dataset[index]
        return sample

    def __getitems__(self, indices: Sequence[int]) -> list[Sample]:
        if hasattr(self.dataset, "__getitems__"):
            return list(self.dataset.__getitems__(indices))
        return [self[index] for index in indices]

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"TRLDataset({self.dataset!r})"


def _refuse_copy(rows: object) -> NoReturn:
    raise DataError("a TRLDataset cannot be mapped, selected or split: do that before you wrap the dataset")

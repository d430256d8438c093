"""A store's samples with a frozen encoder's output in place of its input."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from typing import Any

from torch import Tensor
from torch.utils.data import Dataset

from mmdata.datasets.sample import Sample, checked_index
from mmdata.store.format.features import FeaturePart
from mmdata.store.format.shards import Shard
from mmdata.store.reading.dataset import PreparedDataset
from mmdata.store.reading.mapped_shards import MAPPED_SHARDS


class FeatureDataset(Dataset[Sample]):
    """Gives the samples of `source` with their features, and never reads the encoder's input.

    Args:
        source: A store, or a `FeatureDataset` with features of another kind.
        replaced: The keys of the encoder's input.
        as_keys: Turns a row's saved features into keys of its sample.
    """

    def __init__(
        self,
        source: "PreparedDataset | FeatureDataset",
        parts: Sequence[FeaturePart],
        replaced: Collection[str],
        as_keys: Callable[[dict[str, Any]], Sample],
    ) -> None:
        self._source, self._parts, self._replaced, self._as_keys = source, parts, replaced, as_keys
        self._starts = [part.rows.start for part in parts]
        self._open: dict[int, Shard] = {}

    @property
    def sizes(self) -> dict[str, Tensor]:
        """The store's sizes. Without them, packs and length grouping would read every sample."""
        return self._source.sizes

    def set_epoch(self, epoch: int) -> None:
        self._source.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: int) -> Sample:
        return self.read(index, lambda _: True)

    def read(self, index: int, wanted: Callable[[Any], bool]) -> Sample:
        index = checked_index(index, len(self))
        sample = self._source.read(index, lambda key: key not in self._replaced and wanted(key))
        number = bisect_right(self._starts, index) - 1
        if number >= 0 and index in (rows := self._parts[number].rows):
            sample |= self._as_keys(self._shard(number).read(index - rows.start))
        return sample

    def _shard(self, number: int) -> Shard:
        if (shard := self._open.get(number)) is None or shard.is_worth_mapping:
            shard = self._open[number] = self._parts[number].open()
            MAPPED_SHARDS.add(shard)
        return shard

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_open": {}}

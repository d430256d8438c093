"""Reading a store."""

import os
from bisect import bisect_right
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import Dataset

from mmdata.datasets.sample import Sample, checked_index
from mmdata.errors import StoreError
from mmdata.store.manifest import SHARDS, hold
from mmdata.store.shards import Shard

# A shard takes about a dozen memory maps, and Linux allows a process 65,530.
_MAX_OPEN_SHARDS = 512


class PreparedDataset(Dataset[Sample]):
    """The samples that `prepare` stored at `path`. Each read gives new objects, which are safe to edit."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self._lease = hold(self.path)
        self._entries = self._lease.manifest.shards
        self._starts = [0, *accumulate(entry.samples for entry in self._entries)]
        self._open_shards: dict[int, Shard] = {}
        for number in range(len(self._entries)):
            self._folder(number)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Sample:
        index = checked_index(index, len(self))
        number = bisect_right(self._starts, index) - 1
        return self._shard(number)[index - self._starts[number]]

    @property
    def lengths(self) -> torch.Tensor:
        """The number of tokens of each sample, found without reading the samples."""
        of_shards = (self._shard(number).lengths for number in range(len(self._entries)))
        return torch.cat([torch.empty(0, dtype=torch.int64), *(lengths.clone() for lengths in of_shards)])

    def _folder(self, number: int) -> Path:
        folder = self.path / SHARDS / self._entries[number].name
        if not folder.is_dir():
            raise StoreError(
                "the shard is missing: the store is damaged, or was replaced while open", file=folder
            )
        return folder

    def _shard(self, number: int) -> Shard:
        # Taken out and put back, so that the dict stays in the order of last use.
        shard = self._open_shards.pop(number, None)
        if shard is None:
            shard = Shard(self._folder(number), self._entries[number].samples)
        self._open_shards[number] = shard
        if len(self._open_shards) > _MAX_OPEN_SHARDS:
            del self._open_shards[next(iter(self._open_shards))]
        return shard

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_open_shards": {}}

    def __repr__(self) -> str:
        return f"PreparedDataset({str(self.path)!r}, {len(self)} samples)"

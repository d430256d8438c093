"""Which shard of which store each item of a dataset lies in, and fetching those shards ahead."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch.utils.data

from mmdata.batching.packed import PackedDataset
from mmdata.datasets.concat import ConcatDataset
from mmdata.datasets.mixed import MixedDataset
from mmdata.datasets.sharded import Sharded
from mmdata.datasets.wrappers import can_be_rebuilt, children_of

_SHARDS_AHEAD = 8
# In a full shuffle all shards are in use at once, and naming them all each time would take quadratic time.
_MOST_SHARDS_IN_USE = 32


class ShardMap:
    """A pack counts as its first sample. Any other dataset, or a user's wrapper, counts as one shard.

    Attributes:
        sources: The datasets inside the wrappers.
        source: For each item, the number of its source.
        sample: For each item, its index in that source.
        shard: For each item, the number of its shard in that source.
        is_scattered: Whether most packs hold samples of several shards.
    """

    def __init__(self, dataset: Any) -> None:
        self.sources: list[Any] = []
        self.is_scattered = False
        self.source, self.sample, self.shard = self._places(dataset)

    @property
    def stores(self) -> dict[int, Sharded]:
        return {number: each for number, each in enumerate(self.sources) if _is_store(each)}

    def _places(self, dataset: Any) -> np.ndarray:
        if not can_be_rebuilt(dataset) or not len(dataset):
            return self._places_of_source(dataset)
        if isinstance(dataset, torch.utils.data.Subset):
            return self._places(dataset.dataset)[:, np.asarray(dataset.indices, np.int64)]
        if isinstance(dataset, PackedDataset):
            return self._places_of_packs(dataset)
        if not isinstance(dataset, ConcatDataset | MixedDataset | torch.utils.data.ConcatDataset):
            return self._places_of_source(dataset)
        parts = [self._places(child) for child in children_of(dataset)]
        if isinstance(dataset, MixedDataset):
            owners, inner = np.fromiter(map(dataset.locate, range(len(dataset))), np.dtype((np.int64, 2))).T
            parts = [places[:, inner[owners == number]] for number, places in enumerate(parts)]
        return np.concatenate(parts, axis=1)

    def _places_of_source(self, dataset: Any) -> np.ndarray:
        if not any(each is dataset for each in self.sources):
            self.sources.append(dataset)
        number = next(number for number, each in enumerate(self.sources) if each is dataset)
        lengths = dataset.shard_lengths if _is_store(dataset) else [len(dataset)]
        shards = np.repeat(np.arange(len(lengths)), lengths)
        return np.stack([np.full(len(shards), number), np.arange(len(shards)), shards])

    def _places_of_packs(self, packs: PackedDataset) -> np.ndarray:
        places = self._places(packs.ds)
        indices = map(packs.sample_indices, range(len(packs)))
        first, last = (
            places[:, ends] for ends in np.array([(i[0], i[-1]) for i in indices]).reshape(-1, 2).T
        )
        self.is_scattered |= 2 * (first != last)[::2].any(axis=0).sum() > len(packs)
        return first

    def fetching_ahead(self, order: np.ndarray) -> Iterator[int]:
        """Yield these items, and at each one that starts on a shard, name the next shards to its store."""
        cached = {number: store for number, store in self.stores.items() if store.uses_cache}
        requests: dict[int, tuple[Sharded, np.ndarray, np.ndarray, int]] = {}
        for number, store in cached.items():
            positions = np.flatnonzero(self.source[order] == number)
            shards, firsts, lasts = _uses(self.shard[order[positions]], positions)
            requests |= {first: (store, shards, lasts, turn) for turn, first in enumerate(firsts.tolist())}
        try:
            for position, index in enumerate(order):
                if position in requests:
                    store, shards, lasts, turn = requests[position]
                    near = slice(max(turn - _MOST_SHARDS_IN_USE, 0), turn + 1 + _SHARDS_AHEAD)
                    store.fetch_ahead(shards[near][lasts[near] >= position].tolist(), 1 / len(cached))
                yield int(index)
        except GeneratorExit:
            for store in cached.values():
                store.fetch_ahead([])
            raise


def _is_store(dataset: Any) -> bool:
    # A subclass may number its samples in its own way.
    return len(dataset) == (sum(dataset.shard_lengths) if isinstance(dataset, Sharded) else None)


def _uses(shards: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the shards in the order of their first use, and the positions of their first and last use."""
    numbers, firsts = np.unique(shards, return_index=True)
    _, from_end = np.unique(shards[::-1], return_index=True)
    turns = firsts.argsort()
    return numbers[turns], positions[firsts[turns]], positions[::-1][from_end[turns]]

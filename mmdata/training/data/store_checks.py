"""Finding damage in a store before it is trained on."""

import socket
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from mmdata.datasets.wrappers import held_by, walk
from mmdata.ranks import Ranks
from mmdata.store.reading.dataset import PreparedDataset
from mmdata.store.reading.verify import check_shards, damage_of

T = TypeVar("T")


def own_share(work: Sequence[T], ranks: Ranks, *, each_machine: bool = True) -> list[T]:
    """Return this rank's share of the work, which is split among the ranks that pass equal `work`.

    With `each_machine`, every machine does all of it. Every rank must call this.
    """
    gathered = ranks.gather((socket.gethostname() if each_machine else None, list(work)))
    peers = [rank for rank, theirs in enumerate(gathered) if theirs == gathered[ranks.index]]
    return list(work[peers.index(ranks.index) :: len(peers)])


def check_stores(dataset: Any, ranks: Ranks) -> None:
    """Check the shards of the stores in a dataset. Each machine may have a copy of its own."""
    for store in (each for each in walk(dataset, held_by) if isinstance(each, PreparedDataset)):
        _check_store(store, ranks)


def _check_store(store: PreparedDataset, ranks: Ranks) -> None:
    numbers = own_share(range(len(store.manifest.shards)), ranks)
    if isinstance(folder := store.path, Path) and not store.uses_cache:
        entries = [store.manifest.shards[number] for number in numbers]
        ranks.on_each(lambda: check_shards(folder, entries, map(partial(damage_of, folder), entries)))
    else:
        ranks.on_each(lambda: store.check_cached(numbers))

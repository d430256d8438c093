"""Bringing a store's shards into the cache: when they are read, or ahead of that."""

import os
import threading
import warnings
from collections import deque
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from rich.filesize import decimal
from torch.utils.data import get_worker_info

from mmdata.errors import DataError, StoreError
from mmdata.memmap.files import folder_identity
from mmdata.memmap.load import load_memmap
from mmdata.store.format.manifest import ShardEntry
from mmdata.store.format.shards import Shard
from mmdata.store.reading.cache import ShardCache
from mmdata.store.reading.downloads import ShardSource

# Each holds an archive in memory.
_DOWNLOAD_THREADS = 4
_SIZE_THREADS = 16
# The rest of the cache keeps the shards that loader workers and slower ranks have yet to finish.
_SHARE_TO_PLAN = 0.75
_MARKS_OF_USE_A_PASS = 8
_LEAST_REPEATS_TO_WARN = 8


class CachedShard(Shard):
    """Stays readable after its eviction, but then takes disk space until it is closed."""

    def __init__(self, entry: ShardEntry, fetcher: "Fetcher") -> None:
        super().__init__(fetcher.cache.shard_folder(entry.name), entry.samples, partial(fetcher.load, entry))
        self._identity = folder_identity(self._folder)

    def close_if_evicted(self) -> None:
        if self.n_maps and (self._identity is None or folder_identity(self._folder) != self._identity):
            self.unmap(n_reads=0)


class Fetcher:
    def __init__(self, source: ShardSource, cache: ShardCache, entries: Iterable[ShardEntry]) -> None:
        self._source, self.cache = source, cache
        if (largest := max(map(source.n_bytes, entries), default=0)) > cache.max_bytes:
            raise DataError(
                f"the cache may take {cache.max_bytes:,} bytes, and one of the shards takes {largest:,}: "
                "raise cache_bytes, or prepare the store with a lower shard_bytes"
            )
        self._sizes: dict[str, list[torch.Tensor]] = {}
        self._queue: deque[ShardEntry] = deque()
        self._threads: list[threading.Thread] = []
        self._opened: set[str] = set()
        self._n_reads = self._n_repeats = self._repeated_samples = 0

    def open(self, entry: ShardEntry) -> CachedShard:
        shard = CachedShard(entry, self)
        self._opened.add(entry.name)
        # The checksum covers the sizes only now.
        if (early := self._sizes.get(entry.name)) and not all(map(torch.equal, early, shard.saved_sizes())):
            reason = "the shard's sizes were damaged when they were downloaded: open the store again"
            raise StoreError(reason, file=self._source.url_of(entry))
        return shard

    def load(self, entry: ShardEntry) -> Any:
        """Map the shard's files, after fetching them if need be."""
        folder = self.cache.shard_folder(entry.name)
        if was_ready := self.cache.use(entry.name):
            with suppress(StoreError):  # It was evicted just now, or is damaged.
                return load_memmap(folder)
        with self.cache.holding(entry.name):
            if self._fetch(entry, check=was_ready) and entry.name in self._opened:
                self._count_repeat(entry)
            return load_memmap(folder)

    def _fetch(self, entry: ShardEntry, check: bool = False) -> bool:
        """Download a shard that this thread holds unless the cache has it, and say whether it did."""
        if (not check and self.cache.use(entry.name)) or self.cache.is_whole(entry):
            return False
        self.cache.add(entry, self._source.n_bytes(entry), partial(self._source.download, entry))
        return True

    def check_cached(self, entries: Iterable[ShardEntry]) -> None:
        """Evict those of these shards that were damaged in the cache."""
        for entry in entries:
            with self.cache.holding(entry.name):
                self.cache.is_whole(entry)

    def note_read(self, entry: ShardEntry, position: int) -> None:
        self._n_reads += 1
        # A mark takes as long as reading a short sample.
        if position % (entry.samples // _MARKS_OF_USE_A_PASS + 1) == 0 < position:
            self.cache.use(entry.name)

    def _count_repeat(self, entry: ShardEntry) -> None:
        self._n_repeats += 1
        self._repeated_samples += entry.samples
        # In a good order, this process may download for all that share the cache, but not for more.
        worker = get_worker_info()
        n_readers = int(os.environ.get("WORLD_SIZE") or 1) * (worker.num_workers if worker else 1)
        if (
            self._n_repeats >= _LEAST_REPEATS_TO_WARN
            and self._repeated_samples > 2 * n_readers * self._n_reads
        ):
            warnings.warn(
                "the same shards are being downloaded again and again, since the order of the samples "
                f"needs more of them than a cache of {decimal(self.cache.max_bytes)} holds. Raise "
                "cache_bytes, or set shuffle_window, in the config or on ResumableSampler, to half the "
                "shards that the cache holds or fewer",
                stacklevel=1,
            )

    def fetch_ahead(self, entries: Iterable[ShardEntry], share: float = 1) -> None:
        """Keep or fetch as many of the first shards as fit. What an earlier call has not begun is dropped."""
        room, missing = self.cache.max_bytes * _SHARE_TO_PLAN * share, deque[ShardEntry]()
        for entry in entries:
            if (room := room - self._source.n_bytes(entry)) < 0:
                break
            if not self.cache.use(entry.name):
                missing.append(entry)
        self._queue = missing
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        for _ in range(min(len(missing), _DOWNLOAD_THREADS - len(self._threads))):
            self._threads.append(thread := threading.Thread(target=self._work, name="mmdata-fetch"))
            thread.start()

    def _work(self) -> None:
        while threading.main_thread().is_alive():
            try:
                entry = self._queue.popleft()
            except IndexError:
                return
            # If another process is fetching it, there is nothing to do. A lasting fault is raised by a read.
            with suppress(StoreError), self.cache.holding(entry.name, wait=False):
                self._fetch(entry)

    def sizes(self, entries: Iterable[ShardEntry]) -> dict[str, list[torch.Tensor]]:
        """Return the saved sizes of these shards, by name."""
        if unknown := [entry for entry in entries if entry.name not in self._sizes]:
            with ThreadPoolExecutor(_SIZE_THREADS) as threads:
                for entry, sizes in zip(unknown, threads.map(self._source.sizes, unknown), strict=True):
                    self._sizes[entry.name] = sizes
        return self._sizes

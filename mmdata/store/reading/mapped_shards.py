"""The bound on the memory maps that all the stores of a process take together."""

import os
import threading
import weakref
from collections import deque

from mmdata.store.format.shards import Shard

# Half of what Linux allows a process.
_MAX_MAPS = 32_768


class MappedShards:
    """Unmaps the shards that were mapped first. They stay readable, so no order of reads is much slower."""

    def __init__(self) -> None:
        # A shard that was closed counts until its turn comes.
        self._shards: deque[tuple[weakref.ref[Shard], int]] = deque()
        self._n_maps = 0
        self.lock = threading.Lock()

    def add(self, shard: Shard) -> None:
        with self.lock:
            self._shards.append((weakref.ref(shard), shard.n_maps))
            self._n_maps += shard.n_maps
            while self._n_maps > _MAX_MAPS:
                reference, n_maps = self._shards.popleft()
                self._n_maps -= n_maps
                if (oldest := reference()) is not None:
                    oldest.unmap()

    def listed(self) -> list[Shard]:
        with self.lock:
            return [shard for reference, _ in self._shards if (shard := reference()) is not None]


MAPPED_SHARDS = MappedShards()
_lock = MAPPED_SHARDS.lock
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

"""A bounded folder of unpacked shards, which all the readers of a machine share.

A shard's name is its checksum, so one cache serves any number of stores. Each shard has a slot:

    fetched/NAME/bytes   the room that it takes, written first
    fetched/NAME/shard/  its files, renamed into place once they are checked
    fetched/NAME/used    written last and removed first. Its time is that of the last use

Only the holder of a shard's lock changes its slot, so whatever a kill leaves is a slot without `used`.
"""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from mmdata.datasets.epoch import whole_number
from mmdata.errors import DataError, StoreError
from mmdata.local_paths import cache_folder
from mmdata.store.format.manifest import SHARD_NAME, ShardEntry
from mmdata.store.format.shards import check_contents
from mmdata.store.reading.locks import locked

_BYTES_VARIABLE = "MMDATA_CACHE_BYTES"


class ShardCache:
    """Attributes:
    max_bytes: By default, half of what the disk would have free without the cache.
    """

    def __init__(self, cache_dir: str | os.PathLike[str] | None, max_bytes: int | None) -> None:
        self.folder = cache_folder(cache_dir)
        self._slots = self.folder / "fetched"
        self._known_bytes: dict[str, int] = {}
        self._boot_time = time.time() - time.monotonic()
        if max_bytes is None and (text := os.environ.get(_BYTES_VARIABLE)):
            if not text.isdecimal():
                raise DataError(f"{_BYTES_VARIABLE} must be a number of bytes, not {text!r}")
            max_bytes = int(text)
        with self._naming_errors():
            self._slots.mkdir(parents=True, exist_ok=True)
            if max_bytes is None:
                max_bytes = (shutil.disk_usage(self.folder).free + sum(self._contents().values())) // 2
        self.max_bytes = whole_number("cache_bytes", max_bytes, least=1)

    def shard_folder(self, name: str) -> Path:
        return self._slots / name / "shard"

    def last_change(self) -> int | None:
        """Return a value that changes when a shard is added or evicted."""
        with suppress(FileNotFoundError):
            return self._slots.stat().st_mtime_ns
        return None

    def use(self, name: str) -> bool:
        """Mark the shard as used, and say whether it is ready to read."""
        used, now = f"{self._slots}/{name}/used", time.time_ns()
        with suppress(OSError):
            # Nothing is flushed, so a crash of the machine may have spoilt what was written before it.
            if os.stat(used).st_mtime > self._boot_time:  # noqa: PTH116
                os.utime(used, ns=(now, now))
                return True
        return False

    @contextmanager
    def holding(self, name: str, *, wait: bool = True) -> Iterator[None]:
        """Keep all others from changing or evicting the shard."""
        # Shards share 4,096 locks, since a lock's file can never be deleted.
        with self._naming_errors(), self._lock(name[:3], wait):
            yield

    def is_whole(self, entry: ShardEntry) -> bool:
        """Check a shard that you hold against its checksum. A damaged one is evicted."""
        try:
            check_contents(self.shard_folder(entry.name), entry)
        except (StoreError, DataError):
            self._evict(entry.name)
            return False
        self._publish(entry.name)
        return True

    def add(self, entry: ShardEntry, n_bytes: int, write: Callable[[Path], None]) -> None:
        """Make room for a shard that you hold, and let `write` make its folder and check it."""
        slot = self._slots / entry.name
        with self._lock("room"):
            self._make_room(n_bytes)
            slot.mkdir(parents=True)
            (slot / "bytes").write_text(str(n_bytes))
        try:
            write(slot / "draft")
            (slot / "draft").rename(self.shard_folder(entry.name))
            self._publish(entry.name)
        except BaseException:
            self._evict(entry.name)
            raise

    def _publish(self, name: str) -> None:
        (self._slots / name / "used").touch()
        self.use(name)

    def _make_room(self, n_bytes: int) -> None:
        contents = self._contents()
        excess = sum(contents.values()) + n_bytes - self.max_bytes
        for name in sorted(contents, key=self._last_use) if excess > 0 else ():
            # Waiting for a shard that is being fetched could deadlock.
            with suppress(BlockingIOError), self._lock(name[:3], wait=False):
                self._evict(name)
                excess -= contents[name]
            if excess <= 0:
                return

    def _contents(self) -> dict[str, int]:
        with suppress(FileNotFoundError):
            names = filter(SHARD_NAME.fullmatch, os.listdir(self._slots))  # noqa: PTH208
            return {name: self._bytes_of(name) for name in names}
        return {}

    def _bytes_of(self, name: str) -> int:
        if name not in self._known_bytes:
            with suppress(FileNotFoundError, ValueError):
                self._known_bytes[name] = int((self._slots / name / "bytes").read_text())
        return self._known_bytes.get(name, 0)

    def _last_use(self, name: str) -> int:
        with suppress(FileNotFoundError):
            return (self._slots / name / "used").stat().st_mtime_ns
        return 0

    def _evict(self, name: str) -> None:
        (self._slots / name / "used").unlink(missing_ok=True)
        for folder in (self.shard_folder(name), self._slots / name):
            shutil.rmtree(folder, ignore_errors=True)

    def _lock(self, name: str, wait: bool = True) -> AbstractContextManager[None]:
        (folder := self.folder / "fetched-locks").mkdir(parents=True, exist_ok=True)
        return locked(folder / name, wait=wait)

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = f"cannot use the cache ({error.strerror}): change cache_dir, or lower cache_bytes"
            raise StoreError(reason, file=self.folder) from error

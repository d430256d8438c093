"""The manifest and the shards of a store in a bucket."""

import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import torch

from mmdata.errors import Code, DataError, StoreError
from mmdata.store.format import archives
from mmdata.store.format.bucket import Bucket
from mmdata.store.format.manifest import (
    MANIFEST,
    PARTS,
    SHARD_NAME,
    SHARDS,
    WORK,
    Manifest,
    ShardEntry,
    parse_manifest,
    why_absent,
)
from mmdata.store.format.shards import check_contents

T = TypeVar("T")

# The seconds before each new attempt. They are few, since the back end has retries of its own.
_PAUSES = (0.25, 1, 4)
# Asking for a known size saves a request. Without one, s3fs reads a large object in parallel ranges.
_MOST_BYTES_IN_ONE_RANGE = 64 << 20


def _retried(work: Callable[[], T]) -> T:
    """Retry after any StoreError but a missing shard, since a download may also arrive damaged."""
    for pause in _PAUSES:
        try:
            return work()
        except StoreError as error:
            if error.code == Code.MISSING_SHARD:
                raise
        time.sleep(pause)
    return work()


def download_manifest(store: Bucket) -> Manifest:
    if (data := store.read(MANIFEST)) is None:
        reason = why_absent(is_unfinished=bool(store.sizes(WORK)), parts=_part_stores(store))
        raise StoreError(reason, file=str(store / MANIFEST))
    return parse_manifest(data, str(store / MANIFEST))


def _part_stores(store: Bucket) -> list[Bucket]:
    names = {name.partition("/")[0] for name in store.sizes(PARTS)}
    return [store / PARTS / name for name in sorted(filter(SHARD_NAME.fullmatch, names))]


def stores_in_bucket(store: Bucket) -> list[Bucket]:
    """Return the stores at the URL: its own, and those of a list of datasets. Either kind may be absent."""
    parts = _part_stores(store)
    has_own = not parts or store.read(MANIFEST) is not None or any(map(store.sizes, (SHARDS, WORK)))
    return [store] * has_own + parts


class ShardSource:
    """The shards of a store as objects: each is an archive, or a folder that was copied file by file."""

    def __init__(self, store: Bucket) -> None:
        self._shards = store / SHARDS
        self._archives: dict[str, int] = {}
        self._folders: dict[str, dict[str, int]] = {}
        for key, size in _retried(self._shards.sizes).items():
            name, slash, file = key.partition("/")
            if not slash and name.endswith(archives.SUFFIX):
                self._archives[name.removesuffix(archives.SUFFIX)] = size
            elif {"", ".."}.isdisjoint(file.split("/")):
                self._folders.setdefault(name, {})[file] = size

    def n_bytes(self, entry: ShardEntry) -> int:
        if entry.name in self._archives:
            return self._archives[entry.name]
        if entry.name in self._folders:
            return sum(self._folders[entry.name].values())
        raise self._missing(entry)

    def download(self, entry: ShardEntry, folder: Path) -> None:
        """Write the shard as `folder`, and check it. Faults and damaged downloads are retried."""
        _retried(partial(self._download_once, entry, folder))

    def _download_once(self, entry: ShardEntry, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        n_bytes, data = self.n_bytes(entry), None
        if entry.name in self._archives:
            data = self._read_archive(entry, n_bytes if 0 < n_bytes <= _MOST_BYTES_IN_ONE_RANGE else None)
        else:
            names = list(self._folders[entry.name])
            for name, content in zip(names, (self._shards / entry.name).read_all(names), strict=True):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
        try:
            if data is not None:
                archives.extract(data, folder)
            check_contents(folder, entry)
        except (StoreError, DataError) as error:
            raise StoreError(f"the shard is damaged ({error.reason})", file=self.url_of(entry)) from None

    def sizes(self, entry: ShardEntry) -> list[torch.Tensor]:
        """Read those of the SIZE_FILES that the shard has, without downloading the rest of it."""
        return _retried(partial(self._sizes_once, entry))

    def _sizes_once(self, entry: ShardEntry) -> list[torch.Tensor]:
        if entry.name in self._archives:
            files = archives.size_files(self._read_archive(entry, archives.head_bytes(entry.samples)))
        else:
            names = [name for name in archives.SIZE_FILES if name in self._folders[entry.name]]
            files = (self._shards / entry.name).read_all(names)
        if {len(data) for data in files} != {entry.samples * torch.int64.itemsize}:
            raise StoreError("the shard is damaged (its sizes cannot be read)", file=self.url_of(entry))
        return [torch.frombuffer(bytearray(data), dtype=torch.int64) for data in files]

    def url_of(self, entry: ShardEntry) -> str:
        return str(self._shards / (entry.name + archives.SUFFIX * (entry.name not in self._folders)))

    def _read_archive(self, entry: ShardEntry, n_bytes: int | None) -> bytes:
        if (data := self._shards.read(entry.name + archives.SUFFIX, n_bytes)) is None:
            raise self._missing(entry)
        return data

    def _missing(self, entry: ShardEntry) -> StoreError:
        reason = "the shard is missing: the store is damaged, or was replaced while open"
        return StoreError(reason, file=self.url_of(entry), code=Code.MISSING_SHARD)

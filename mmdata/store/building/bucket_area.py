"""Every change that `prepare` makes to a store in a bucket. It has the methods of a `WorkArea`.

A bucket has no locks, so its readers cannot be seen. A shard is deleted only when nothing has named it for a
week.
"""

import json
import secrets
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

from mmdata.desktop_files import is_desktop_file
from mmdata.errors import StoreError
from mmdata.store.building.tasks import TaskResult
from mmdata.store.format.archives import SUFFIX
from mmdata.store.format.bucket import Bucket
from mmdata.store.format.manifest import (
    FEATURES,
    MANIFEST,
    PARTS,
    REPLACED,
    SHARD_NAME,
    SHARDS,
    WORK,
    Manifest,
    ShardEntry,
    parse_manifest,
)

_KEPT_FOR = timedelta(days=7)
_NOTES = f"{WORK}/notes"


class BucketArea:
    staging = None

    def __init__(self, store: Bucket) -> None:
        self.store = store
        self._sizes = store.sizes()
        is_marked = self._listed(WORK) or self.manifest()
        ours = (WORK, PARTS, MANIFEST, SHARDS, FEATURES) if is_marked else (PARTS,)
        for name in sorted(self._sizes):
            if name.partition("/")[0] not in ours and not is_desktop_file(name):
                reason = f"holds {name!r}, which mmdata did not write, so it is not replaced"
                raise StoreError(f"{reason}. Move that away, or choose another URL", file=str(store))

    def _listed(self, folder: str) -> list[str]:
        return [name for name in self._sizes if name.startswith(f"{folder}/")]

    @cached_property
    def _records(self) -> dict[str, bytes]:
        names = self._listed(_NOTES)
        keys = (name.removeprefix(f"{_NOTES}/").removesuffix(".json") for name in names)
        return dict(zip(keys, self.store.read_all(names), strict=True))

    def record_names(self) -> list[str]:
        return sorted(self._records)

    def read_record(self, name: str) -> Any:
        with suppress(KeyError, ValueError):
            return json.loads(self._records[name])
        return None

    def write_record(self, name: str, record: object) -> None:
        self._records[name] = json.dumps(record).encode()
        self.store.write(f"{_NOTES}/{name}.json", self._records[name])

    def delete_records(self, names: Iterable[str]) -> None:
        for name in names:
            self.store.delete(f"{_NOTES}/{name}.json")
            del self._records[name]

    def commit_shards(self, result: TaskResult) -> list[Any]:
        """Return the stamps of the shards, which their task has uploaded."""
        self._sizes |= zip(map(_archive_name, result.summary.shards), result.uploaded_bytes, strict=True)
        return result.uploaded_bytes

    def stamp_if_intact(self, entry: ShardEntry, stamp: Any) -> Any:
        return stamp if self._sizes.get(_archive_name(entry)) == stamp else None

    def shard_bytes(self, entry: ShardEntry) -> int:
        return self._sizes[_archive_name(entry)]

    def free_bytes(self) -> None:
        return None

    def manifest(self, name: str = MANIFEST) -> Manifest | None:
        data = self.store.read(name)
        with suppress(StoreError):
            return parse_manifest(data or b"", name)
        return None

    def commit_manifest(self, manifest: Manifest) -> None:
        if (before := self.store.read(MANIFEST)) is not None:
            self.store.write(name := f"{REPLACED}/{secrets.token_hex(8)}.json", before)
            self._sizes[name] = len(before)
        self.store.write(MANIFEST, manifest.to_json())

    def delete_unused_shards(self) -> None:
        if (current := self.manifest()) is None:
            return
        used = {entry.name for entry in current.shards}
        for name in self._listed(REPLACED):
            if not self._delete_if_old(name) and (replaced := self.manifest(name)):
                used.update(entry.name for entry in replaced.shards)
        for name in self._listed(SHARDS):
            shard = name.split("/")[1].removesuffix(SUFFIX)
            if shard not in used and SHARD_NAME.fullmatch(shard):
                self._delete_if_old(name)

    def _delete_if_old(self, name: str) -> bool:
        # Where the back end tells no time, or allows no deletion, the object stays.
        with suppress(StoreError):
            if datetime.now(UTC) - self.store.modified(name).astimezone(UTC) > _KEPT_FOR:
                self.store.delete(name)
                del self._sizes[name]
        return name not in self._sizes


def _archive_name(entry: ShardEntry) -> str:
    return f"{SHARDS}/{entry.name}{SUFFIX}"

"""The file that makes a folder a store, and the lease that keeps its shards for a reader.

A reader calls `hold(store)`, reads the shards of `lease.manifest`, and keeps the lease while it lives. The
lease is a shared lock on the manifest file. `prepare` links a manifest into `.prepare/replaced` before it
replaces it, and deletes the shards that it names only once nobody holds that lock. Nothing else in `.prepare`
concerns a reader.
"""

import fcntl
import json
import os
import re
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from mmdata.errors import StoreError

MANIFEST = "manifest.json"
SHARDS = "shards"
FEATURES = "features"
# It holds a store for each dataset of a config's list.
PARTS = "parts"
WORK = ".prepare"
REPLACED = f"{WORK}/replaced"
SHARD_NAME = re.compile(r"[0-9a-f]{32}")

_FORMAT = "mmdata-store"
_VERSIONS = (1, 2, 3)


class ShardEntry(NamedTuple):
    """`row_offset` is added to the row numbers in the shard, so that its rows can move without a rewrite."""

    name: str
    samples: int
    row_offset: int = 0


class Manifest(NamedTuple):
    shards: list[ShardEntry]
    contents: dict[str, Any]
    provenance: dict[str, Any]

    def to_json(self) -> bytes:
        fields = {
            "format": _FORMAT,
            "version": _VERSIONS[-1],
            "provenance": self.provenance,
            "contents": self.contents,
            "shards": [shard._asdict() for shard in self.shards],
        }
        return json.dumps({**fields, "checksum": _checksum(fields)}, indent=1).encode()


def _checksum(fields: dict[str, Any]) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode())


class Lease:
    """A reader's lock, which makes `prepare` keep the shards of `manifest`. Pickles as a path and digest."""

    def __init__(self, store: Path, file: Path) -> None:
        self._store = store
        data = self._lock_and_read(file)
        self.digest = xxhash.xxh3_128_hexdigest(data)
        self.manifest = parse_manifest(data, file)

    def _lock_and_read(self, file: Path) -> bytes:
        while True:
            try:
                descriptor = os.open(file, os.O_RDONLY)
                self._close = weakref.finalize(self, os.close, descriptor)
                # Where there are no locks, `prepare` cannot run either.
                with suppress(OSError):
                    fcntl.flock(descriptor, fcntl.LOCK_SH)
                # It may have been replaced, and found unused, just before it was locked.
                if os.path.samestat(os.fstat(descriptor), file.stat()):
                    with os.fdopen(descriptor, "rb", closefd=False) as stream:
                        return stream.read()
                self._close()
            except (FileNotFoundError, NotADirectoryError):
                raise StoreError(_why_absent(self._store), file=file) from None
            except OSError as error:
                raise StoreError(f"cannot read the manifest: {error}", file=file) from error

    def __reduce__(self) -> tuple[Any, ...]:
        return _hold_again, (self._store, self.digest)


def part_stores(store: Path) -> list[Path]:
    """Return the stores that configs with a list of datasets keep in this folder."""
    return sorted(path for path in store.glob(f"{PARTS}/*") if SHARD_NAME.fullmatch(path.name))


def stores_in(folder: Path) -> list[Path]:
    """Return the folder's own store, unless it has only those of a list, and then those."""
    parts = part_stores(folder)
    has_own = not parts or any((folder / name).exists() for name in (MANIFEST, SHARDS, WORK))
    return [folder] * has_own + parts


def _why_absent(store: Path) -> str:
    return why_absent(is_unfinished=(store / WORK).is_dir(), parts=part_stores(store))


def why_absent(*, is_unfinished: bool, parts: Sequence[object]) -> str:
    if is_unfinished:
        return "the store is unfinished: run prepare again, which keeps the shards that are done"
    if parts:
        return f"the folder holds a store for each dataset of a list: open one of them, such as {parts[0]}"
    return "there is no store here: make one with prepare(dataset, path)"


def hold(store: Path) -> Lease:
    """Take a lease on the store as it is now. It needs no right to write."""
    return Lease(store, store / MANIFEST)


def _hold_again(store: Path, digest: str) -> Lease:
    if (lease := hold(store)).digest == digest:
        return lease
    for file in (store / REPLACED).glob("*.json"):
        with suppress(StoreError):
            if (lease := Lease(store, file)).digest == digest:
                return lease
    raise StoreError("the store was replaced after this reader was pickled: open it again", file=store)


def read_manifest(store: Path) -> Manifest:
    return hold(store).manifest


def parse_manifest(data: bytes, file: Path | str) -> Manifest:
    fields = _fields(data, file)
    if (version := fields.get("version")) not in _VERSIONS:
        raise StoreError(
            f"the store has format {version!r}, and this mmdata reads up to {_VERSIONS[-1]}: upgrade",
            file=file,
        )
    if (version != 1 or "checksum" in fields) and fields.pop("checksum", None) != _checksum(fields):
        raise StoreError("the manifest is damaged: its checksum does not match", file=file)
    with suppress(KeyError, TypeError):
        shards = [ShardEntry(**each) for each in fields["shards"]]
        if all(map(_is_valid, shards)):
            return Manifest(shards, fields.get("contents", {}), fields.get("provenance", {}))
    raise StoreError("the list of shards is damaged", file=file)


def _is_valid(entry: ShardEntry) -> bool:
    has_integers = type(entry.samples) is type(entry.row_offset) is int
    return bool(SHARD_NAME.fullmatch(entry.name)) and has_integers and entry.samples > 0


def _fields(data: bytes, file: Path | str) -> dict[str, Any]:
    try:
        fields = json.loads(data)
    except ValueError as error:
        raise StoreError(f"cannot read the manifest: {error}", file=file) from error
    if not isinstance(fields, dict) or fields.get("format") != _FORMAT:
        raise StoreError("this is not the manifest of a store", file=file)
    return fields


def is_manifest(file: Path) -> bool:
    """Whether mmdata wrote the file, in whichever version."""
    try:
        return bool(_fields(file.read_bytes(), file))
    except (OSError, StoreError):
        return False

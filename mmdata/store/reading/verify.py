"""Checking a store against its checksums."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mmdata.errors import Code, DataError, StoreError
from mmdata.progress import progress, with_progress
from mmdata.store.format import archives
from mmdata.store.format.bucket import Bucket, locate
from mmdata.store.format.features import saved_parts
from mmdata.store.format.manifest import FEATURES, SHARDS, ShardEntry, hold, stores_in
from mmdata.store.format.shards import check_shard
from mmdata.store.reading.downloads import ShardSource, download_manifest, stores_in_bucket

_DOWNLOAD_THREADS = 4


def verify(path: str | os.PathLike[str] | Bucket, storage_options: Mapping[str, Any] | None = None) -> None:
    """Read the whole store at a path or URL, and raise a StoreError that names each damaged or missing shard.

    In the store of a config with a list of datasets, each of them is checked in turn.
    """
    place = path if isinstance(path, Bucket) else locate(path, storage_options)
    if isinstance(place, Bucket):
        for bucket in stores_in_bucket(place):
            _verify_bucket(bucket)
    else:
        for folder in stores_in(place):
            _verify_folder(folder)


def _verify_bucket(store: Bucket) -> None:
    entries = list(dict.fromkeys(download_manifest(store).shards))
    with ThreadPoolExecutor(_DOWNLOAD_THREADS) as threads:
        check_shards(store, entries, threads.map(partial(_damage_in_source, ShardSource(store)), entries))


def _verify_folder(store: Path) -> None:
    lease = hold(store)
    entries = list(dict.fromkeys(lease.manifest.shards))
    check_shards(store, entries, map(partial(damage_of, store), entries))
    parts = [part for entry in entries for part in saved_parts(store, entry)]
    checked = (
        damage_in(*part) for part in (with_progress(parts, "Checking image features") if parts else ())
    )
    if damage := [error for error in checked if error is not None]:
        raise StoreError(
            "stored image features are damaged. Delete this folder: training makes them again\n"
            + "\n".join(map(str, damage)),
            file=store / FEATURES,
        )


def check_shards(store: Path | Bucket, entries: list[ShardEntry], found: Iterable[StoreError | None]) -> None:
    """Raise one StoreError for all the damage that is `found`, which has a result for each entry."""
    with progress("Checking shards", len(entries)) as advance:
        damage = list(_errors(found, advance))
    if damage:
        raise StoreError(
            f"{len(damage)} of {len(entries)} shards are damaged. Delete those, and run prepare again\n"
            + "\n".join(map(str, damage)),
            file=damage[0].file if len(damage) == 1 else str(store),
        )


def _errors(found: Iterable[StoreError | None], advance: Callable[[int], None]) -> Iterator[StoreError]:
    for error in found:
        advance(1)
        if error is not None:
            yield error


def damage_of(store: Path, entry: ShardEntry) -> StoreError | None:
    """Check a local shard, which is an archive if the store was downloaded from a bucket."""
    folder = store / SHARDS / entry.name
    if folder.is_dir() or not (file := folder.with_suffix(archives.SUFFIX)).is_file():
        return damage_in(folder, entry)
    return _damage_in_copy(lambda copy: archives.extract(file.read_bytes(), copy), entry, str(file))


def _damage_in_source(source: ShardSource, entry: ShardEntry) -> StoreError | None:
    return _damage_in_copy(partial(source.download, entry), entry, source.url_of(entry))


def _damage_in_copy(write: Callable[[Path], None], entry: ShardEntry, name: str) -> StoreError | None:
    with TemporaryDirectory() as scratch:
        try:
            write(copy := Path(scratch, entry.name))
            check_shard(copy, entry)
        except (StoreError, DataError) as error:
            if error.code == Code.NETWORK_FAULT:  # It says nothing of the shard.
                raise
            # A mesh folder that the shard refers to keeps its own name.
            file = name if (error.file or scratch).startswith(scratch) else error.file
            return StoreError(error.reason, file=file, code=error.code)
    return None


def damage_in(folder: Path, entry: ShardEntry) -> StoreError | None:
    if not folder.is_dir():
        return StoreError("the shard is missing", file=folder, code=Code.MISSING_SHARD)
    try:
        check_shard(folder, entry)
    except (StoreError, DataError) as error:
        # A copy, since the traceback would keep the shard mapped.
        return StoreError(error.reason, file=error.file or folder)
    return None

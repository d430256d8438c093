"""Checking a store against its checksums."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmdata.errors import Code, DataError, StoreError
from mmdata.local_paths import refuse_url
from mmdata.progress import with_progress
from mmdata.store.format.features import saved_parts
from mmdata.store.format.manifest import FEATURES, SHARDS, ShardEntry, hold, stores_in
from mmdata.store.format.shards import check_shard


def verify(path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> None:
    """Read the whole store at `path`, and raise a StoreError that names every damaged or missing shard.

    In the store of a config with a list of datasets, each of them is checked in turn.
    """
    refuse_url(path, "the store")
    for store in stores_in(Path(path).expanduser().absolute()):
        _verify_store(store)


def _verify_store(store: Path) -> None:
    lease = hold(store)
    entries = dict.fromkeys(lease.manifest.shards)
    checked = (damage_of(store, entry) for entry in with_progress(entries, "Checking shards"))
    if damage := [error for error in checked if error is not None]:
        raise StoreError(
            f"{len(damage)} of {len(entries)} shards are damaged. Delete those, and run prepare again\n"
            + "\n".join(map(str, damage)),
            file=damage[0].file if len(damage) == 1 else store,
        )
    parts = [part for entry in entries for part in saved_parts(store, entry)]
    checked = (
        _damage_in(*part) for part in (with_progress(parts, "Checking image features") if parts else ())
    )
    if damage := [error for error in checked if error is not None]:
        raise StoreError(
            "stored image features are damaged. Delete this folder: training makes them again\n"
            + "\n".join(map(str, damage)),
            file=store / FEATURES,
        )


def damage_of(store: Path, entry: ShardEntry) -> StoreError | None:
    return _damage_in(store / SHARDS / entry.name, entry)


def _damage_in(folder: Path, entry: ShardEntry) -> StoreError | None:
    if not folder.is_dir():
        return StoreError("the shard is missing", file=folder, code=Code.MISSING_SHARD)
    try:
        check_shard(folder, entry)
    except (StoreError, DataError) as error:
        # A copy, since the traceback would keep the shard mapped.
        return StoreError(error.reason, file=error.file or folder)
    return None

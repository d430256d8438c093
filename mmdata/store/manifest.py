"""The file that makes a folder a store: its format version and its shards."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mmdata.errors import StoreError

MANIFEST = "manifest.json"
SHARDS = "shards"

_FORMAT = "mmdata-store"
_VERSION = 1
_SHARD_NAME = re.compile(r"[0-9a-f]{32}")


class ShardEntry(NamedTuple):
    name: str
    samples: int


def write_manifest(store: Path, shards: Sequence[ShardEntry]) -> None:
    manifest = {"format": _FORMAT, "version": _VERSION, "shards": [shard._asdict() for shard in shards]}
    (store / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")


def read_manifest(store: Path) -> list[ShardEntry]:
    file = store / MANIFEST
    manifest = _read_json(file)
    version = manifest.get("version")
    if version != _VERSION:
        raise StoreError(
            f"the store has format {version!r}, and this mmdata reads {_VERSION}: upgrade", file=file
        )
    try:
        shards = [ShardEntry(each["name"], each["samples"]) for each in manifest["shards"]]
        if all(_SHARD_NAME.fullmatch(name) and type(count) is int and count > 0 for name, count in shards):
            return shards
    except (KeyError, TypeError):
        pass
    raise StoreError("the list of shards is damaged", file=file)


def _read_json(file: Path) -> dict[str, Any]:
    try:
        manifest = json.loads(file.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise StoreError("there is no store here: make one with prepare(dataset, path)", file=file) from None
    except (OSError, ValueError) as error:
        raise StoreError(f"cannot read the manifest: {error}", file=file) from error
    if not isinstance(manifest, dict) or manifest.get("format") != _FORMAT:
        raise StoreError("this is not the manifest of a store", file=file)
    return manifest


def is_store(folder: Path) -> bool:
    """Whether the folder holds a store and nothing else, so that replacing it loses no file of a user's."""
    try:
        _read_json(folder / MANIFEST)
    except StoreError:
        return False
    only_ours = {path.name for path in folder.iterdir()} <= {MANIFEST, SHARDS}
    return only_ours and all(_SHARD_NAME.fullmatch(path.name) for path in folder.glob(f"{SHARDS}/*"))

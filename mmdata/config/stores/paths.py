"""Where each dataset of a config is stored."""

import json
import os
from collections import Counter
from collections.abc import Sequence, Sized
from pathlib import Path
from typing import Any

import xxhash

from mmdata.config.credentials import without_secrets
from mmdata.config.dataset_parts import DatasetPart
from mmdata.local_paths import has_scheme
from mmdata.progress import say
from mmdata.store.format.manifest import MANIFEST, PARTS, part_stores
from mmdata.store.reading.dataset import PreparedDataset


def store_paths(store: str | None, parts: Sequence[DatasetPart]) -> list[str | None]:
    """Return each part's store. A list's are named by their sections, so order and weights do not count."""
    if store is None or not parts[0].is_listed:
        return [store] * len(parts)
    paths: list[str | None] = []
    seen = Counter[str]()
    for part in parts:
        section = without_secrets({key: value for key, value in part.section.items() if key != "packed"})
        seen[text := json.dumps(_portable(section, store), sort_keys=True)] += 1
        name = xxhash.xxh3_128_hexdigest(f"{seen[text]} {text}".encode())
        paths.append(f"{store.rstrip('/')}/{PARTS}/{name}")
    return paths


def _portable(value: Any, store: str) -> Any:
    """Return JSON that is the same in another process, and after the project has moved with its store."""
    if isinstance(value, dict):
        return {str(key): _portable(item, store) for key, item in value.items()}
    if isinstance(value, list):
        return [_portable(item, store) for item in value]
    if isinstance(value, str | Path):
        if not Path(value).is_absolute():
            return str(value)
        # No local path keeps its place beside a bucket.
        return Path(value).name if has_scheme(store) else os.path.relpath(value, Path(store).expanduser())
    # Two live objects may get one name. `prepare` still compares what they hold.
    return value if value is None or isinstance(value, int | float) else type(value).__qualname__


def needs_store(part: DatasetPart, dataset: Any) -> bool:
    """Whether the part's dataset goes into a store. One that is made without the transform is ready."""
    return not isinstance(dataset, PreparedDataset) and (
        part.takes_transform or not isinstance(dataset, Sized)
    )


def say_unused_stores(store: str, paths: Sequence[str | None]) -> None:
    """Name what earlier configs left in the folder. Another config may still use it, so it stays."""
    if has_scheme(store):
        return
    folder = Path(store).expanduser()
    used = {Path(path).expanduser() for path in paths if path}
    for unused in sorted(set(part_stores(folder)) - used):
        say(f"This config does not use {unused}. Delete it to make room")
    if folder not in used and (folder / MANIFEST).exists():
        say(f"This config uses only {PARTS}/ in {folder}. Delete the rest to make room")

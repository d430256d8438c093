"""Naming held-out sets by what tells their sections apart."""

import os
import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

# The keys to name the sets by, in the order in which they are tried.
_NAMING_KEYS = (("source",), ("data_files",), ("data_dir",), ("name",), ("split",), ("source", "split"))
# With these names, a set's loss would look like a run's `train_loss`, `eval_loss` or `chosen_loss`.
_MISLEADING = ("train", "eval", "chosen")


def set_names(sections: Sequence[Any]) -> list[str]:
    """Return a distinct name for each section. A lone section has the empty name."""
    if len(sections) == 1:
        return [""]
    for keys in _NAMING_KEYS:
        names = ["_".join(filter(None, (_word(section, key) for key in keys))) for section in sections]
        names = [f"{name}_set" if name in _MISLEADING else name for name in names]
        if all(names) and len(set(names)) == len(names):
            return names
    return [f"set{position}" for position in range(len(sections))]


def _word(section: Any, key: str) -> str:
    value = section.get(key, "train" if key == "split" else None) if isinstance(section, dict) else None
    if not isinstance(value, str | os.PathLike):
        return ""
    # Without a split's slice, and without a URL's query, which may hold a token.
    path = PurePath(re.split(r"[?\[]", os.fspath(value))[0])
    stem = PurePath(path.stem).stem if path.suffix in (".gz", ".bz2", ".xz", ".zst") else path.stem
    return re.sub(r"\W+", "_", stem).strip("_")

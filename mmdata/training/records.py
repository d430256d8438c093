"""The small JSON files of a run."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmdata.errors import StoreError


def write_json(file: Path, values: Mapping[str, Any]) -> None:
    file.write_text(json.dumps(values, indent=2) + "\n", encoding="utf-8")


def read_json(file: Path) -> dict[str, Any]:
    try:
        values = json.loads(file.read_bytes())
    except OSError as error:
        raise StoreError(f"cannot be read: {error.strerror}", file=file) from None
    except (ValueError, RecursionError) as error:
        raise StoreError(f"is damaged: {error}", file=file) from None
    if not isinstance(values, dict):
        raise StoreError("is damaged: it holds no JSON object", file=file)
    return values


def checked_entries(values: Mapping[str, Any], kinds: Mapping[str, Any], file: Path) -> dict[str, Any]:
    """The entries that `kinds` names, each of which must have its type."""
    for key, kind in kinds.items():
        if key not in values or not isinstance(values[key], kind):
            raise StoreError(f"is damaged: its {key!r} is missing or of the wrong type", file=file)
    return {key: values[key] for key in kinds}

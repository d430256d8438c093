"""The small JSON files of a run."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_origin

from mmdata.config.value_types import alternatives
from mmdata.errors import StoreError

Record = TypeVar("Record")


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


def as_record(kind: type[Record], values: Mapping[str, Any], file: Path) -> Record:
    """A dataclass from the entries that its fields name, each of which must have its field's type."""
    fields = dataclasses.fields(kind)  # type: ignore[arg-type]
    for field in fields:
        allowed = tuple(get_origin(each) or each for each in alternatives(field.type))
        if field.name not in values or not isinstance(values[field.name], allowed):
            raise StoreError(f"is damaged: its {field.name!r} is missing or of the wrong type", file=file)
    return kind(**{field.name: values[field.name] for field in fields})

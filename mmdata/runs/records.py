"""The small JSON files of a run."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError, create_model

from mmdata.errors import StoreError

Record = TypeVar("Record")


def write_json(file: Path, values: Mapping[str, Any]) -> None:
    file.write_text(json.dumps(values, indent=2) + "\n", encoding="utf-8")


def as_record(kind: type[Record], values: Mapping[str, Any], file: Path) -> Record:
    """Build a dataclass from the entries that its fields name. Each must be present, with the right type."""
    types: dict[str, Any] = {each.name: each.type for each in dataclasses.fields(kind)}  # type: ignore[arg-type]
    try:
        return kind(**dict(create_model(kind.__name__, **types).model_validate(values, strict=True)))
    except ValidationError as error:
        name = error.errors()[0]["loc"][0]
        raise StoreError(f"is damaged: its {name!r} is missing or of the wrong type", file=file) from None

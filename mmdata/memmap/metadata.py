"""Reading and checking the JSON files of a saved tree or a run."""

import json
import os
import reprlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch

from mmdata.errors import StoreError, located
from mmdata.memmap.files import open_stored
from mmdata.memmap.layout import META_FILE, TENSORDICT_FORMAT_VERSION

Metadata = dict[str, Any]
T = TypeVar("T")

_DTYPES = {str(dtype): dtype for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)}
_QUANTIZED = {torch.qint8, torch.qint32, torch.quint8, torch.quint2x4, torch.quint4x2}


def write_metadata(file: Path, metadata: Metadata) -> None:
    file.write_text(json.dumps(metadata), encoding="ascii")


def read_metadata(file: str | Path) -> Metadata:
    descriptor, size = open_stored(os.fspath(file))
    try:
        text = os.read(descriptor, size)
        while len(text) < size and (more := os.read(descriptor, size - len(text))):
            text += more
    finally:
        os.close(descriptor)
    try:
        metadata = json.loads(text.decode().removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise StoreError(f"is cut off or is not JSON ({error})", file=file) from None
    if not isinstance(metadata, dict):
        raise StoreError("does not hold a JSON object", file=file)
    return metadata


def read_described(folder: str, read_contents: Callable[[Metadata], T]) -> T:
    """Call `read_contents` on the folder's meta.json, and report whatever goes wrong as damage to it."""
    file = f"{folder}/{META_FILE}"
    metadata = read_metadata(file)
    with located(file=file):
        if "_format_version" in metadata:
            check_version(metadata, "_format_version", TENSORDICT_FORMAT_VERSION)
        try:
            return read_contents(metadata)
        except (ValueError, TypeError, LookupError, RuntimeError) as error:
            # Each entry has the right type by now, but torch or tensordict finds that they make no sense.
            raise StoreError(f"is damaged: {error}") from error


def entry(metadata: Metadata, name: str, kind: type[T]) -> T:
    """Return the entry `name`, which must be exactly of type `kind`."""
    value = metadata.get(name)
    if type(value) is not kind:
        raise damaged_entry(metadata, name, f"of type {kind.__name__}")
    return value


def class_entry(metadata: Metadata) -> str:
    return entry(metadata, "_type", str).removeprefix("<class '").removesuffix("'>")


def shape_entry(metadata: Metadata, name: str = "shape") -> torch.Size:
    sizes = entry(metadata, name, list)
    if not all(type(size) is int and 0 <= size < 2**63 for size in sizes):
        raise damaged_entry(metadata, name, "a list of sizes")
    return torch.Size(sizes)


def dtype_entry(metadata: Metadata) -> torch.dtype:
    dtype = _DTYPES.get(entry(metadata, "dtype", str))
    if dtype is None or dtype in _QUANTIZED:
        raise damaged_entry(metadata, "dtype", "a dtype that this version of torch can map")
    return dtype


def check_version(metadata: Metadata, name: str, newest: int) -> None:
    version = entry(metadata, name, int)
    if version > newest:
        raise StoreError(
            f"has format version {version}, newer than the {newest} that this mmdata reads: upgrade mmdata"
        )
    if version < 1:
        raise damaged_entry(metadata, name, "1 or more")


def damaged_entry(metadata: Metadata, name: str, expected: str) -> StoreError:
    found = reprlib.repr(metadata[name]) if name in metadata else "missing"
    return StoreError(f"is damaged: {name!r} should be {expected}, but is {found}")

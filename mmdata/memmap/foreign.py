"""Folders that TensorDict itself wrote, read as plain dicts. Nothing is imported or unpickled."""

import os
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

import torch

from mmdata.errors import StoreError
from mmdata.memmap import layout
from mmdata.memmap.metadata import Metadata, class_entry, entry, read_described
from mmdata.memmap.tensors import read_tensor

_VALUES = (layout.VALUE, layout.SHARED_VALUE, layout.VALUE_STACK)
_PICKLE_FILE = "other.pickle"
_PICKLED = object()


@dataclass
class ForeignReader:
    """Reads such a folder, without the entries named in `skipped` at any depth, and warns of pickled ones."""

    skipped: Container[str]
    warn: Callable[[str], None]

    def read(self, folder: str) -> Any:
        """Read the tensors and JSON values of a TensorDict or a tensorclass into a dict."""
        return read_described(folder, lambda metadata: self._read_contents(folder, metadata))

    def _read_contents(self, folder: str, metadata: Metadata) -> Any:
        kind = class_entry(metadata)
        if kind in _VALUES:
            data = metadata.get("data", _PICKLED)
            return _PICKLED if data == "pickle.pkl" and kind == layout.VALUE_STACK else data
        if kind == layout.LAZY_STACK:
            raise StoreError("holds a lazy stack; call contiguous() on it before saving")
        if kind == layout.TENSORDICT:
            return self._read_entries(folder, metadata)
        # A tensorclass keeps its JSON fields in its own file, and the rest one folder down.
        if os.path.lexists(f"{folder}/{_PICKLE_FILE}"):
            self.warn(f"left out the pickled fields of {kind}")
        inline = {name: value for name, value in metadata.items() if not name.startswith("_")}
        return inline | self.read(f"{folder}/{layout.FIELDS_FOLDER}")

    def _read_entries(self, folder: str, metadata: Metadata) -> dict[str, Any]:
        values = {}
        for key in metadata:
            if key in self.skipped:
                continue
            if key in layout.RESERVED_ENTRIES:
                if os.path.lexists(f"{folder}/{key}{layout.DATA_SUFFIX}"):
                    self.warn(f"left out {key!r}, whose description TensorDict overwrote as it saved")
                continue
            described = entry(metadata, key, dict)
            if "type" not in described:
                stem = _find_stem(folder, key, layout.DATA_SUFFIX)
                values[key] = read_tensor(stem, {"is_nested": False} | described, torch.Size(), {})
            elif (value := self.read(_find_stem(folder, key, ""))) is not _PICKLED:
                values[key] = value
            else:
                self.warn(f"left out {key!r}, which is pickled")
        return values


def _find_stem(folder: str, key: str, suffix: str) -> str:
    """Find an entry's path. Older releases of TensorDict name a file by its key, with nothing escaped."""
    escaped, plain = f"{folder}/{layout.file_stem(key)}", f"{folder}/{key}"
    stays_inside = not {"", ".", ".."} & set(key.split("/"))
    is_old = stays_inside and not os.path.lexists(escaped + suffix) and os.path.lexists(plain + suffix)
    return plain if is_old else escaped

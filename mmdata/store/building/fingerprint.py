"""A digest of everything that a dataset holds: its rows, its transforms, their state and their code.

The walk follows what pickle would save, but goes into a user's functions and classes where pickle would
write only their names. In doubt it must differ: a needless rebuild costs time, and a stale store a model.
"""

import copyreg
import functools
import inspect
import logging
import os
import types
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import torch
import xxhash
from tensordict import TensorDict

from mmdata.io.rows.rows import Rows
from mmdata.memmap.dense import bytes_of, flat_on_cpu
from mmdata.store.building import code
from mmdata.store.building.code import OpaqueError
from mmdata.store.building.inputs import digest_of

_PLAIN = frozenset({type(None), bool, int, float, complex, type(...), type(NotImplemented), range})

# Compiled libraries open these unseen by Python, so a path that a transform holds stands for its file.
_NATIVELY_READ = (
    ".arrow",
    ".parquet",
    ".db",
    ".h5",
    ".hdf5",
    ".model",
    ".nc",
    ".onnx",
    ".safetensors",
    ".sqlite",
)
_DESCRIPTORS = (
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
)
# Libraries note in these what they have done so far.
_VOLATILE = frozenset({"deprecation_warnings"})


class Fingerprint(NamedTuple):
    """A digest, or None and the `obstacle` that prevented it, with the modules and files that were met."""

    digest: str | None
    obstacle: str | None
    user_modules: list[str]
    data_files: list[str]
    file_digests: list[str]


def fingerprint(value: object) -> Fingerprint:
    hasher = _Hasher()
    try:
        hasher.add([code.installation(), torch.get_default_dtype(), value])
        hasher.add_environment()
    # A user's object may raise anything when it is asked for its state.
    except Exception as error:
        where = f"{hasher.owners[-1]}: " if hasher.owners else ""
        return Fingerprint(None, f"{where}{error}", sorted(hasher.modules), hasher.data_files, [])
    return Fingerprint(
        hasher.digest.hexdigest(), None, sorted(hasher.modules), hasher.data_files, hasher.file_digests
    )


class _Hasher:
    def __init__(self) -> None:
        self.digest = xxhash.xxh3_128()
        self.modules: set[str] = set()
        self.owners: list[str] = []
        self.data_files: list[str] = []
        self.file_digests: list[str] = []
        self._reads_environment = False
        self._variables: set[str] = set()
        self._environment = dict(os.environ)
        # With the object itself, so that its id is not used again.
        self._numbers: dict[int, tuple[int, object]] = {}

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind is str:
            self._write("str", value.encode(errors="surrogatepass"))
            self._follow_names([value])
        elif kind in _PLAIN:
            self._write("plain", repr(value).encode())
        elif kind in (bytes, bytearray, memoryview):
            self._write("bytes", value)
        elif kind in (list, tuple):
            self._add_items(kind.__name__, value)
        elif kind is dict:
            self._add_items("keys", list(value))
            self._add_items("values", list(value.values()))
        elif kind in (set, frozenset):
            # A set's own order differs from one process to the next.
            self._add_items("set", sorted(value, key=_sort_key))
        elif id(value) in self._numbers:
            self._write("again", str(self._numbers[id(value)][0]).encode())
        else:
            self._numbers[id(value)] = len(self._numbers), value
            self._add_object(value)

    def add_environment(self) -> None:
        """Hash each variable whose name a user's code holds as a string, as for `os.environ[self.key]`."""
        if self._reads_environment:
            self.add([(name, self._environment[name]) for name in sorted(self._variables)])

    def _follow_names(self, values: Sequence[Any]) -> None:
        """Track the environment variables, and hash the natively read files, that these strings name."""
        texts = [value for value in values if type(value) is str]
        if self.owners:
            self._variables |= self._environment.keys() & texts
        for path in [text for text in texts if text.endswith(_NATIVELY_READ)]:
            self.file_digests.append(digest_of(path))
            self._write("file", self.file_digests[-1].encode())

    def _write(self, tag: str, data: Any) -> None:
        self.digest.update(f"{tag} {len(data)}:".encode())
        self.digest.update(data)

    def _add_items(self, tag: str, items: list[Any] | tuple[Any, ...]) -> None:
        # A tokenizer's vocabulary and pairs of merges are most of a walk, unless each is written at once.
        is_table = {list, tuple}.issuperset(map(type, items))
        cells = list(chain.from_iterable(items)) if is_table else items
        if (_PLAIN | {str}).issuperset(map(type, cells)):
            self._write(f"plain {tag}", repr(items).encode())
            self._follow_names(cells)
            return
        self._write(tag, str(len(items)).encode())
        for item in items:
            self.add(item)

    def _add_object(self, value: Any) -> None:
        if isinstance(value, Rows):
            self.data_files += map(str, value.files)
        is_code = isinstance(value, type | types.FunctionType)
        owner = value if is_code else type(value)
        if is_users := not code.is_library(owner.__module__):
            self.modules.add(str(owner.__module__))
            self.owners.append(owner.__qualname__)
            self._reads_environment |= isinstance(value, types.FunctionType) and code.reads_environment(value)
        self._add_items("object", [_parts(value)])
        if is_users:
            self.owners.pop()


def _sort_key(member: object) -> str:
    if type(member) is str or type(member) in _PLAIN:
        return repr(member)
    hasher = _Hasher()
    hasher.add(member)
    return hasher.digest.hexdigest()


def _parts(value: Any) -> Any:
    """Return simpler values that together decide what `value` does."""
    if isinstance(value, type):
        return code.class_parts(value)
    if isinstance(value, types.ModuleType):
        return code.module_parts(value)
    if inspect.getattr_static(value, "mmdata_fingerprint", None) is not None:
        return [getattr(value, "__qualname__", type(value)), value.mmdata_fingerprint()]
    match value:
        case types.FunctionType():
            return code.function_parts(value)
        case types.CodeType():
            return code.code_parts(value)
        case types.MethodType():
            return [value.__func__, value.__self__]
        case staticmethod() | classmethod():
            return [type(value), value.__func__]
        case property():
            return [value.fget, value.fset]
        case functools.cached_property():
            return value.func
        case types.MappingProxyType():
            return dict(value)
        case logging.Logger():
            return value.name
    return _data_parts(value)


def _data_parts(value: Any) -> Any:
    if isinstance(value, _DESCRIPTORS):
        return value.__qualname__
    if isinstance(value, PurePath):
        return ["path", os.fspath(value)]
    if type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
        return [str(value.dtype), value.shape, np.ascontiguousarray(value).reshape(-1).view(np.uint8).data]
    if isinstance(value, torch.Tensor):
        return [str(value.dtype), tuple(value.shape), bytes_of(flat_on_cpu(value.to_dense()))]
    if isinstance(value, TensorDict):
        return [dict(value.items()), tuple(value.batch_size), value.names]
    if code.is_library(type(value).__module__) and "__wrapped__" in getattr(value, "__dict__", ()):
        # A file that a cached function read earlier would not be seen being read.
        if hasattr(value, "cache_clear"):
            value.cache_clear()
        return [type(value), value.__wrapped__]
    return _pickled_parts(value)


def _pickled_parts(value: Any) -> Any:
    kind = type(value)
    reducer = copyreg.dispatch_table.get(kind)
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        module = getattr(value, "__module__", None) or kind.__module__
        if not code.is_library(module):
            raise OpaqueError(f"{reduced} is known only by its name")
        return code.library_identity(module, reduced)
    parts = [list(part) if isinstance(part, Iterator) else part for part in reduced]
    if len(parts) > 2 and type(parts[2]) is dict and code.is_library(kind.__module__):
        parts[2] = {name: each for name, each in parts[2].items() if not _is_volatile(kind, name)}
    # What a user's `__getstate__` leaves out can still shape the samples that are built here.
    hidden = None if code.is_library(kind.__module__) else _unpickled_state(value, parts)
    return [kind, parts, hidden]


def _is_volatile(kind: type, name: Any) -> bool:
    return name in _VOLATILE or isinstance(getattr(kind, str(name), None), functools.cached_property)


def _unpickled_state(value: object, parts: list[Any]) -> dict[str, Any]:
    saved = parts[2] if len(parts) > 2 and isinstance(parts[2], dict) else {}
    state = getattr(value, "__dict__", {})
    return {name: each for name, each in state.items() if name not in saved or saved[name] is not each}

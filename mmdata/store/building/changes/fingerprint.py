"""A digest of any value: its pickle, with a user's code where pickle would write only a name.

The hasher of `datasets` would miss an edit to any function that can be imported. In doubt a digest must
differ: a needless rebuild costs time, and a stale store a model.
"""

import functools
import gc
import inspect
import os
import re
import sys
import types
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, cast

import cloudpickle  # type: ignore[import-untyped]
import torch
import xxhash
from tensordict import TensorDict

from mmdata.io.rows.rows import Rows
from mmdata.memmap.dense import bytes_of, flat_on_cpu
from mmdata.store.building.changes import code

# In its plainest spelling, since other texts that start with a slash must count letter by letter.
_ABSOLUTE_PATH = re.compile(r"(/(?!\.\.?(/|$))[^/\0-\x1f]+)+/?")
_NUMBERS = frozenset({int, float, bool})
# What a tokenizer notes of its past and its files, and its second copy of the back end's vocabulary.
_TOKENIZER_NOTES = (
    "deprecation_warnings",
    "init_kwargs",
    "name_or_path",
    "files_loaded",
    "_vocab",
    "_merges",
)


@dataclass
class Findings:
    """What hashing came across.

    Attributes:
        texts: All strings and paths, some of which name files or environment variables.
        paths: The absolute ones, in order. A digest has only their places here, so that a project can move.
        names: The globals and attributes that users' functions name.
    """

    max_paths: int = 256
    texts: set[str] = field(default_factory=set)
    paths: dict[str, int] = field(default_factory=dict)
    names: set[str] = field(default_factory=set)
    user_modules: set[str] = field(default_factory=set)
    versions: dict[str, str] = field(default_factory=dict)
    rows: list[Rows] = field(default_factory=list)


@dataclass(frozen=True)
class Fingerprint:
    """A digest, or None and the `obstacle` that prevented it."""

    digest: str | None
    obstacle: str | None = None


def fingerprint(value: object, findings: Findings | None = None) -> Fingerprint:
    """Hash the value, with the environment variables that its code names."""
    hasher = _Hasher(found := findings or Findings(max_paths=0))
    try:
        digest = hasher.digest(value)
        names = sorted(found.texts & os.environ.keys()) if found.names & {"environ", "getenv"} else []
        return Fingerprint(_Hasher(None).digest([digest, {name: os.environ[name] for name in names}]).hex())
    except Exception as error:  # A user's object may raise anything when it is asked for its state.
        return Fingerprint(None, f"{hasher.last_of_users}{error}")


def row_digests(rows: Iterable[object], folder: Path | None = None) -> Iterable[bytes]:
    """Hash each row, with paths taken relative to `folder`. One that cannot be hashed is like no other."""
    hasher = _Hasher(None, f"{folder}/" if folder else "")
    for row in rows:
        try:
            yield xxhash.xxh3_128_digest(row) if type(row) is bytes else hasher.digest(row)
        except Exception as error:
            warnings.warn(f"rows that cannot be hashed are built every time: {error}", stacklevel=1)
            yield os.urandom(16)


class _Hasher(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, findings: Findings | None, prefix: str = "") -> None:
        self._hash = xxhash.xxh3_128()
        super().__init__(types.SimpleNamespace(write=self._hash.update), protocol=4)
        self._findings, self._prefix = findings or Findings(), prefix
        self._notes_texts = findings is not None
        self.last_of_users = ""

    def digest(self, value: object) -> bytes:
        self._hash.reset()
        self.clear_memo()
        self.dump(value)
        return self._hash.digest()

    def persistent_id(self, value: Any) -> Any:
        """Write immutable values in full each time. Whether two are one object differs between processes."""
        kind = type(value)
        if kind is str:
            return self._text(value).encode(errors="surrogatepass")
        if kind is bytes:
            return xxhash.xxh3_128_intdigest(value)
        if kind in (list, tuple) and _NUMBERS.issuperset(map(type, value)):
            return repr(value)
        if isinstance(value, set | frozenset):
            return (kind, getattr(value, "__dict__", None), *sorted(value, key=_Hasher(None).digest))
        return ("tuple", *value) if kind is tuple else None

    def _text(self, text: str) -> str:
        if self._notes_texts:
            self._findings.texts.add(text)
            paths = self._findings.paths
            if _ABSOLUTE_PATH.fullmatch(text) and (text in paths or len(paths) < self._findings.max_paths):
                return f"\0{paths.setdefault(text, len(paths))} {text.endswith('/')}"
        return text.removeprefix(self._prefix)

    def reducer_override(self, value: Any) -> Any:
        if value is list or (parts := self._code_parts(value) or self._data_parts(value)) is None:
            return NotImplemented
        return list, (), None, iter(parts)

    def _library(self, module: str, name: str = "") -> list[Any]:
        package, *version = identity = code.library_identity(module)
        self._findings.versions |= {package: version[0]} if version else {}
        return [identity, name]

    def _code_parts(self, value: Any) -> list[Any] | None:
        match value:
            case type() if code.is_library_class(value):
                return self._library(value.__module__, value.__qualname__)
            case type():
                self._findings.user_modules.add(value.__module__)
                return code.class_parts(value)
            case types.ModuleType() if code.is_library(value.__name__):
                return self._library(value.__name__, value.__name__)
            case types.ModuleType():
                return [{name: each for name, each in vars(value).items() if not name.startswith("__")}]
            case types.FunctionType() if code.is_library(module := value.__globals__.get("__name__", "")):
                # A function made by another, such as a decorator's wrapper, holds what it was made from.
                name = value.__code__.co_qualname
                return [self._library(module, name), code.given_values(value) if "<locals>" in name else None]
            case types.FunctionType():
                self._findings.user_modules.add(value.__module__)
                self._findings.names |= code.names_in(value)
                return [value.__code__, code.given_values(value), vars(value), code.used_values(value)]
            case types.CodeType():
                return code.code_parts(value)
            case functools.cached_property():
                return [value.func]
            case types.BuiltinFunctionType() if value.__module__ in sys.modules:
                return self._library(value.__module__, value.__qualname__)
        return None

    def _data_parts(self, value: Any) -> list[Any] | None:
        kind = type(value)
        if inspect.getattr_static(value, "mmdata_fingerprint", None) is not None:
            return [kind, value.mmdata_fingerprint()]
        match value:
            case PurePath():
                return ["path", os.fspath(value)]
            case torch.Tensor():
                digest = xxhash.xxh3_128_digest(bytes_of(flat_on_cpu(value.to_dense())))
                return [str(value.dtype), tuple(value.shape), digest]
            case TensorDict():
                return [dict(value.items()), tuple(value.batch_size), value.names]
            case Rows():
                self._findings.rows.append(value)
                urls = [str(file) for file in value.files if not isinstance(file, Path)]
                contents = (content for content, _ in value.contents(value.numbers))
                return [b"".join(row_digests(contents, value.folder)), value.numbers, urls]
        state = getattr(value, "__dict__", {})
        if not code.is_library_class(kind):
            self.last_of_users = f"{kind.__qualname__}: "
            if isinstance(reduced := value.__reduce_ex__(4), str):
                if code.is_library(
                    value.__module__
                ):  # Such as a function of Cython's, whose type is in no module.
                    return self._library(value.__module__, reduced)
                raise ValueError(f"{reduced} is known only by its name")
            # What a user's `__getstate__` leaves out can still shape the samples that are built here.
            return [kind, *_listed(reduced), state]
        if "__wrapped__" in state:
            return [kind, value.__wrapped__, _cached_results(value)]
        if "deprecation_warnings" in state and kind.__module__.startswith("transformers."):
            kept = (name for name in state if name not in _TOKENIZER_NOTES and not name.endswith("_file"))
            return [kind, {name: state[name] for name in kept}]
        if cached := _cached_properties(cast(type, kind)):
            # The same form whether or not any is filled in yet.
            parts = _listed(value.__reduce_ex__(4))
            if len(parts) > 2 and type(parts[2]) is dict:
                parts[2] = {name: each for name, each in parts[2].items() if name not in cached}
            return parts
        return None


def _listed(reduced: Iterable[Any]) -> list[Any]:
    return [list(each) if isinstance(each, Iterator) else each for each in reduced]


@functools.cache
def _cached_properties(kind: type) -> set[str]:
    members = (member for base in kind.__mro__ for member in vars(base).items())
    return {name for name, each in members if isinstance(each, functools.cached_property)}


def _cached_results(function: Any) -> list[Any]:
    """Return what a user's `functools.cache` holds. The files that it came from are not read again."""
    if not hasattr(function, "cache_info") or code.is_library(function.__module__):
        return []
    held = (each for each in gc.get_referents(function) if each is not vars(function))
    # With a bound, the results are among the referents, and the dict holds only links to them.
    is_bounded = function.cache_info().maxsize is not None
    return [each for each in held if not (is_bounded and type(each) is dict and _holds_links(each))]


def _holds_links(values: dict[Any, Any]) -> bool:
    return any(type(each).__module__ == functools.__name__ for each in values.values())

"""Fingerprinting code: installed code by its name and version, and a user's own by its bytecode."""

import dis
import functools
import importlib
import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from mmdata.store.building.inputs import LIBRARY_FOLDERS, PACKAGE_FOLDER, digest_of

# Those that shape samples without being part of any transform's state.
_LIBRARIES = (
    *("datasets", "jinja2", "meshio", "numba", "numpy", "pillow", "tensordict", "tokenizers", "torch"),
    *("torchvision", "transformers", "trimesh", "vtk"),
)
_NOT_BEHAVIOUR = frozenset(
    {
        *("__annotations__", "__dataclass_fields__", "__dataclass_params__", "__dict__", "__doc__"),
        *("__firstlineno__", "__orig_bases__", "__parameters__", "__slotnames__", "__weakref__", "_abc_impl"),
    }
)


class OpaqueError(Exception):
    """Something whose effect on samples cannot be known."""


@functools.cache
def installation() -> list[str]:
    """Return digests of mmdata's source, which can change within a version, and its libraries' versions."""
    files = sorted(Path(PACKAGE_FOLDER).rglob("*.py"))
    return [*(digest_of(str(file)) for file in files), *map(_version, _LIBRARIES)]


def _version(distribution: str) -> str:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return ""


def _is_library_file(file: str) -> bool:
    return file.startswith((*LIBRARY_FOLDERS, "<frozen"))


def is_library(module_name: str | None) -> bool:
    name = module_name or ""
    if name == "__main__" or (module := sys.modules.get(name)) is None:
        return False
    places = [vars(module).get("__file__") or "", *vars(module).get("__path__", ())]
    is_built_in = not any(places) and name.partition(".")[0] in {*sys.stdlib_module_names, "torch", "numpy"}
    return is_built_in or any(_is_library_file(place) or place.endswith(".so") for place in places)


def library_identity(module_name: str, name: str = "") -> list[str]:
    return [module_name, name, *_module_version(module_name)]


@functools.cache
def _module_version(name: str) -> tuple[str, str]:
    """Return the version and the file's digest, since a user may reinstall a package under one version."""
    package, module = (
        getattr(sys.modules.get(each), "__dict__", {}) for each in (name.partition(".")[0], name)
    )
    return str(package.get("__version__")), digest_of(module.get("__file__") or "")


def function_parts(function: FunctionType) -> list[Any]:
    code = function.__code__
    cells = {
        name: _cell_value(cell)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
    }
    given = [function.__defaults__, function.__kwdefaults__, cells]
    if _is_library_file(code.co_filename):
        identity = library_identity(function.__globals__.get("__name__", ""), code.co_qualname)
        # A function made by another, such as a decorator's wrapper, holds what it was made from.
        return [identity, given if "<locals>" in code.co_qualname else None]
    return [code, given, vars(function), list(_used_values(function))]


def _cell_value(cell: Any) -> list[Any]:
    with suppress(ValueError):
        return [cell.cell_contents]
    return []


def code_parts(code: CodeType) -> list[Any]:
    """Return the bytecode without file and line numbers, so that a comment or a move changes nothing."""
    arguments = [code.co_argcount, code.co_kwonlyargcount, code.co_flags, code.co_varnames]
    return [code.co_code, code.co_consts, code.co_names, code.co_exceptiontable, arguments]


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _used_values(function: FunctionType) -> Iterator[Any]:
    """Yield the globals, imports and environment variables that the function names."""
    codes = list(_with_nested(function.__code__))
    names = {name for code in codes for name in code.co_names}
    for code in codes:
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for position, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                level, members = (each.argval for each in steps[position - 2 : position])
                yield from _imported("." * level + step.argval, members, function, names)
            elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                if step.argval in function.__globals__:
                    yield _only_used(function.__globals__[step.argval], names)
                elif step.argval in ("eval", "exec", "globals", "__import__"):
                    raise OpaqueError(f"{function.__qualname__} calls {step.argval}")
    if "import_module" in names:
        raise OpaqueError(f"{function.__qualname__} calls import_module")
    if reads_environment(function):
        texts = [each for code in codes for each in code.co_consts if isinstance(each, str)]
        yield [os.environ.get(text) for text in texts]


def reads_environment(function: FunctionType) -> bool:
    if _is_library_file(function.__code__.co_filename):
        return False
    return any({"environ", "getenv"}.intersection(code.co_names) for code in _with_nested(function.__code__))


def _imported(name: str, members: Any, function: FunctionType, names: set[str]) -> Iterator[Any]:
    name = importlib.util.resolve_name(name, function.__globals__.get("__package__"))
    package = name.partition(".")[0]
    if package not in sys.modules and importlib.util.find_spec(package) is None:
        return
    importlib.import_module(package)
    yield _only_used(
        sys.modules[package] if is_library(package) else __import__(name, fromlist=members), names
    )


def _only_used(value: Any, names: set[str], outer: tuple[ModuleType, ...] = ()) -> Any:
    """Reduce a user's module to the members that a function names, since the rest may be anything."""
    if not isinstance(value, ModuleType) or is_library(value.__name__) or names & {"getattr", "vars"}:
        return value
    members = {} if value in outer else vars(value)
    used = {
        name: _only_used(members[name], names, (*outer, value)) for name in sorted(names & members.keys())
    }
    return used or (None if value in outer else value)


def module_parts(module: ModuleType) -> Any:
    if is_library(module.__name__):
        return library_identity(module.__name__)
    return {name: value for name, value in vars(module).items() if not name.startswith("__")}


def class_parts(cls: type) -> Any:
    if is_library(cls.__module__) and not _has_users_methods(cls):
        return library_identity(cls.__module__, cls.__qualname__)
    members = {name: value for name, value in vars(cls).items() if name not in _NOT_BEHAVIOUR}
    return [cls.__qualname__, cls.__bases__, members]


def _has_users_methods(cls: type) -> bool:
    """Detect a user's class that was made by calling `type`, and so carries a library's module name."""
    is_found_there = vars(sys.modules[cls.__module__]).get(cls.__qualname__) is cls
    functions = (each for each in vars(cls).values() if isinstance(each, FunctionType))
    return not is_found_there and any(not _is_library_file(each.__code__.co_filename) for each in functions)

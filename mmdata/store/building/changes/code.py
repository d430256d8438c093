"""What stands for code in a fingerprint: a library's name and version, or all that a user's function uses."""

import functools
import importlib.metadata
import importlib.util
import inspect
import modulefinder
import site
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import xxhash
from dill.detect import nestedglobals

import mmdata

LIBRARY_FOLDERS = tuple(
    f"{spelling}/"
    for folder in (sysconfig.get_path("stdlib"), *site.getsitepackages(), *mmdata.__path__)
    for spelling in (folder, Path(folder).resolve())
)
_RUN_ANY_CODE = {"eval", "exec", "globals", "__import__"}
_NOT_BEHAVIOUR = {
    # pydantic derives these from a model's fields and methods, and puts addresses into them.
    *("__pydantic_core_schema__", "__pydantic_decorators__", "__pydantic_parent_namespace__"),
    *("__pydantic_serializer__", "__pydantic_validator__", "__pydantic_setattr_handlers__", "__signature__"),
    *("__annotations__", "__dataclass_fields__", "__dataclass_params__", "__dict__", "__doc__"),
    *("__firstlineno__", "__orig_bases__", "__parameters__", "__slotnames__", "__weakref__", "_abc_impl"),
}


def is_library(module_name: str | None) -> bool:
    """Whether the module is mmdata's, Python's or an installed one. An editable install is a user's."""
    name = module_name or ""
    if name == "__main__" or (module := sys.modules.get(name)) is None:
        return False
    package = name.partition(".")[0]
    places = [*filter(None, [vars(module).get("__file__")]), *vars(module).get("__path__", ())]
    if not places:
        return package in sys.stdlib_module_names or (package != name and is_library(package))
    return any(_is_installed(place, package) for place in places)


@functools.cache
def _is_installed(place: str, package: str) -> bool:
    return (
        place.startswith(LIBRARY_FOLDERS) or place.endswith(".so") or bool(_installed_files(place, package))
    )


def _installed_files(place: str, package: str) -> list[str]:
    """Return the lines, each with a file's name and hash, that pip recorded for the package at `place`."""
    roots = (path.parent for path in (Path(place), *Path(place).parents) if path.stem == package)
    return [line for root in roots for line in _records_in(root).get(package, ())]


@functools.cache
def _records_in(folder: Path) -> dict[str, list[str]]:
    by_package = defaultdict(list)
    for record in sorted(folder.glob("*.dist-info/RECORD")):
        for line in record.read_text(errors="replace").splitlines():
            if ".pyc," not in line:
                by_package[line.partition("/")[0].partition(".")[0]].append(line)
    return by_package


@functools.cache
def version_of(distribution: str) -> str:
    with suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(distribution)
    return ""


@functools.cache
def library_identity(module_name: str) -> tuple[str, ...]:
    """Return the package, and its version and the module's digest unless those cannot change a sample."""
    package = module_name.partition(".")[0]
    if package in (mmdata.__name__, *sys.stdlib_module_names):
        return (package,)
    file, top = vars(sys.modules[module_name]).get("__file__") or "", vars(sys.modules[package])
    digest = xxhash.xxh3_128("".join(_installed_files(file, package)).encode())
    # The source counts too, since it may be edited in place. In a folder of the user's, all of it does.
    folders = [Path(each) for each in top.get("__path__", ()) if not each.startswith(LIBRARY_FOLDERS)]
    for each in (Path(file), *sorted(path for folder in folders for path in folder.rglob("*.py"))):
        digest.update(each.read_bytes() if each.is_file() else b"")
    return package, version_of(package) or str(top.get("__version__")), digest.hexdigest()


def code_parts(code: CodeType) -> list[Any]:
    """Leave out the file and the line numbers, so that a comment or a move changes nothing."""
    arguments = [code.co_argcount, code.co_kwonlyargcount, code.co_flags, code.co_varnames]
    return [code.co_code, code.co_consts, code.co_names, code.co_exceptiontable, arguments]


def given_values(function: FunctionType) -> list[Any]:
    values = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is not assigned yet.
            values.append(cell.cell_contents)
    return values


def names_in(function: FunctionType) -> set[str]:
    return {name for code in _with_nested(function.__code__) for name in code.co_names}


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def used_values(function: FunctionType) -> list[Any]:
    """Return the globals that the function names, and the modules that it imports."""
    names, codes = names_in(function), list(_with_nested(function.__code__))
    # The body of a class looks up its globals in another way than a function does.
    of_classes = {
        name for code in codes if not code.co_flags & inspect.CO_OPTIMIZED for name in code.co_names
    }
    used = {*nestedglobals(function), *of_classes} - {"__name__"}
    if unknown := (used - function.__globals__.keys()) & _RUN_ANY_CODE | names & {"import_module"}:
        raise ValueError(f"{function.__qualname__} calls {min(unknown)}")
    values = [function.__globals__[name] for name in sorted(used & function.__globals__.keys())]
    modules = [
        module for code in codes for module in _imported(code, function.__globals__.get("__package__"))
    ]
    return [_only_named(value, names) for value in (*values, *modules)]


def _imported(code: CodeType, package: str | None) -> Iterator[ModuleType]:
    statements: Iterator[Any] = modulefinder.ModuleFinder().scan_opcodes(code)
    for kind, arguments in statements:
        if kind != "store":
            *levels, members, name = arguments
            name = importlib.util.resolve_name("." * sum(levels) + name, package)
            if (top := name.partition(".")[0]) in sys.modules or importlib.util.find_spec(top):
                module = importlib.import_module(top)
                yield module if is_library(top) else __import__(name, fromlist=members)


def _only_named(value: Any, names: set[str], outer: tuple[ModuleType, ...] = ()) -> Any:
    """Reduce a user's module to the members that a function names, since the rest may be anything."""
    if not isinstance(value, ModuleType) or is_library(value.__name__) or names & {"getattr", "vars"}:
        return value
    if value in outer:
        return None
    named = sorted(names & vars(value).keys())
    return {name: _only_named(vars(value)[name], names, (*outer, value)) for name in named} or value


def is_library_class(cls: type) -> bool:
    """A user's class that was made by calling `type` may carry a library's name, but not its methods."""
    methods = (each for each in vars(cls).values() if isinstance(each, FunctionType))
    return is_library(cls.__module__) and (
        vars(sys.modules[cls.__module__]).get(cls.__qualname__) is cls
        or all(is_library(method.__globals__.get("__name__")) for method in methods)
    )


def class_parts(cls: type) -> list[Any]:
    members = {name: value for name, value in vars(cls).items() if name not in _NOT_BEHAVIOUR}
    return [cls.__qualname__, cls.__bases__, members]

"""Importing the callable that a `_component_` names, with a hint if it does not exist."""

import difflib
import importlib
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from mmdata.config.live import is_unsaved, unsaved_error
from mmdata.config.value_types import COMPONENT
from mmdata.errors import DataError, suggest

_OUR_MODULES = ("mmdata", "mmdata.transforms")


def resolve(name: object) -> Callable[..., Any]:
    """Import a dotted name, such as `package.module.function` or `module.Class.method`."""
    if callable(name):
        return name
    if is_unsaved(name):
        raise unsaved_error(name)
    parts = str(name).split(".")
    if not isinstance(name, str) or len(parts) < 2 or not all(parts):
        hint = _mmdata_hint(parts[-1])
        raise DataError(f"a {COMPONENT} is a dotted name such as 'mmdata.vqa_dataset', not {name!r}{hint}")
    # The `mmdata` command does not look in the working directory by itself, as `python -m` does.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    found: Any = None
    for depth, part in enumerate(parts):
        parent, dotted = found, ".".join(parts[: depth + 1])
        is_last = depth == len(parts) - 1
        found = None if is_last else _import_if_exists(dotted, name)
        if found is None and parent is not None:
            found = getattr(parent, part, None)
        if found is None or (is_last and not callable(found)):
            raise DataError(_not_found_message(parts, depth, parent))
    return found  # type: ignore[no-any-return]


def refuse_unknown_export(name: object) -> None:
    """Refuse a name such as `mmdata.vqa_datset`. The packages list their names without loading them."""
    module, _, attribute = str(name).rpartition(".")
    if module in _OUR_MODULES and attribute not in dir(importlib.import_module(module)):
        resolve(name)


def _import_if_exists(dotted: str, component: str) -> ModuleType | None:
    try:
        return importlib.import_module(dotted)
    except ModuleNotFoundError as error:
        if f"{dotted}.".startswith(f"{error.name}."):
            return None
        raise DataError(f"cannot import the {COMPONENT} {component!r}: {error}") from error


def _not_found_message(parts: list[str], depth: int, parent: Any) -> str:
    name, hint = ".".join(parts), _mmdata_hint(parts[-1])
    if depth == len(parts) - 1:
        public = [each for each in dir(parent) if not each.startswith("_") and each != parts[-1]]
        return f"there is no {COMPONENT} {name!r}" + (hint or f". {suggest(parts[-1], public)}")
    reason = f"cannot import the {COMPONENT} {name!r}: there is no module {'.'.join(parts[: depth + 1])!r}"
    if hint and parts[0] in ("mmdata", "torchtune"):
        return reason + hint
    if nearest := difflib.get_close_matches(parts[depth], _importable_names(parent), n=1, cutoff=0.75):
        return f"{reason}. Did you mean {'.'.join([*parts[:depth], *nearest, *parts[depth + 1 :]])!r}?"
    return f"{reason}, installed or in the working directory {str(Path.cwd())!r}"


def _importable_names(parent: Any) -> set[str]:
    """List a package's modules, or the top-level ones. A folder counts even without an `__init__.py`."""
    folders = [str(Path.cwd())] if parent is None else list(getattr(parent, "__path__", ()))
    modules = pkgutil.iter_modules(None if parent is None else folders)
    names = {module.name for module in modules} | set(["mmdata"] if parent is None else dir(parent))
    return names | {path.name for folder in folders for path in Path(folder).glob("*/")}


def _mmdata_hint(attribute: str) -> str:
    """Suggest the dotted name under which mmdata exports this attribute, or return ""."""
    for module in _OUR_MODULES:
        if attribute in importlib.import_module(module).__all__ and attribute != "transforms":
            return f". Did you mean '{module}.{attribute}'?"
    return ""

"""Python objects in a config that is given as a dict, and what a run records in their place."""

import dataclasses
import inspect
import os
import sys
from collections.abc import Mapping
from enum import Enum
from functools import partial
from typing import Any, Self

import numpy as np

import mmdata
from mmdata.config.value_types import COMPONENT, arguments_of
from mmdata.errors import DataError

_PLAIN = (str, int, float, bool, type(None))


class Live:
    """The component of a section that stands for an object. It gives that object, whatever it is passed."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __call__(self, *_: Any, **__: Any) -> Any:
        return self.value

    def __deepcopy__(self, _: Any) -> Self:
        return self

    def __repr__(self) -> str:
        return f"a {type(self.value).__name__}"


def with_sections(node: Any, key: object = None) -> Any:
    """Copy a config from Python into the form of a YAML file's, with a section for each other object."""
    if isinstance(node, Enum | np.generic):
        return node.value if isinstance(node, Enum) else node.item()
    if isinstance(node, _PLAIN):
        return node
    if isinstance(node, os.PathLike):
        return os.fspath(node)
    if key == COMPONENT:
        # OmegaConf would read a dataclass as a schema.
        return (_importable_name(node) or partial(node)) if callable(node) else Live(node)
    if type(node) is dict or (key is None and isinstance(node, Mapping)):
        return {name: with_sections(value, name) for name, value in node.items()}
    # In rows, "${" is text.
    is_rows = key == "source" and isinstance(node, list) and any(isinstance(row, Mapping) for row in node)
    if type(node) in (list, tuple) and not is_rows:
        return [with_sections(item, index) for index, item in enumerate(node)]
    return {COMPONENT: Live(node)}


def live_value(section: Any) -> Any:
    """Return the object that a section stands for, or None if it is an ordinary one."""
    component = section.get(COMPONENT) if isinstance(section, dict) else None
    return component.value if isinstance(component, Live) else None


def recorded(node: Any) -> Any:
    """Return plain values. An object that they cannot make again becomes a name that `is_unsaved`."""
    if (value := live_value(node)) is not None:
        made = _recorded_object(value)
        return made | recorded(arguments_of(node)) if isinstance(made, dict) else made
    if isinstance(node, dict):
        return {key: recorded(item) for key, item in node.items()}
    if isinstance(node, list | tuple):
        return [recorded(item) for item in node]
    return _unsaved_name(node.func) if isinstance(node, partial) else node


def is_unsaved(component: object) -> bool:
    return isinstance(component, str) and component.startswith("<")


def holds_unsaved(node: Any) -> bool:
    """Whether recorded values stand for an object that could not be saved, at any depth."""
    if isinstance(node, dict):
        return is_unsaved(node.get(COMPONENT)) or holds_unsaved(list(node.values()))
    return isinstance(node, list) and any(map(holds_unsaved, node))


def unsaved_error(name: object) -> DataError:
    return DataError(f"the run was given {name} as a Python object, which it could not save")


def _recorded_object(value: Any) -> Any:
    from mmdata.transforms.meshes.as_config import as_config

    if _is_plain(value):
        return value
    if inspect.isroutine(value) or inspect.isclass(value):
        # By its name, a function of the user's would be a component, and so be called.
        name = _importable_name(value) or ""
        return {COMPONENT: name if name == f"mmdata.{value.__name__}" else _unsaved_name(value)}
    name = _importable_name(type(value)) or ""
    if dataclasses.is_dataclass(value) and name == f"mmdata.{type(value).__name__}":
        return {COMPONENT: name} | {
            each.name: getattr(value, each.name) for each in dataclasses.fields(value)
        }
    return as_config(value) or {COMPONENT: _unsaved_name(type(value))}


def _is_plain(node: Any) -> bool:
    if isinstance(node, dict):
        return all(isinstance(key, str) and _is_plain(item) for key, item in node.items())
    return all(map(_is_plain, node)) if isinstance(node, list) else isinstance(node, _PLAIN)


def _unsaved_name(source: Any) -> str:
    return f"<{getattr(source, '__name__', type(source).__name__)}>"


def _importable_name(function: Any) -> str | None:
    name = getattr(function, "__name__", "")
    for module in (mmdata.__name__, mmdata.transforms.__name__, getattr(function, "__module__", "")):
        # Another program's `__main__` holds other things.
        if module != "__main__" and getattr(sys.modules.get(module), name, None) is function:
            return f"{module}.{name}"
    return None

"""`_component_`: a config names a callable, and its sibling keys are the arguments."""

import importlib
import inspect
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from mmdata.errors import DataError, suggest

COMPONENT = "_component_"


def instantiate(node: Any, *args: Any) -> Any:
    """Call each component in a config value, the innermost first. `args` go to the outermost."""
    if isinstance(node, list):
        return [instantiate(item) for item in node]
    if not isinstance(node, dict):
        return node
    arguments = {key: instantiate(value) for key, value in node.items() if key != COMPONENT}
    return _resolve(node[COMPONENT])(*args, **arguments) if COMPONENT in node else arguments


def check_components(node: Any, where: str) -> None:
    """Refuse an unknown component or argument without calling anything."""
    if isinstance(node, dict) and COMPONENT in node:
        check_arguments(_resolve(node[COMPONENT]), node.keys() - {COMPONENT}, where)
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        check_components(child, f"{where}.{key}")


def check_arguments(function: Callable[..., Any], names: Collection[str], where: str) -> None:
    parameters = inspect.signature(function).parameters
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
        check_keys(names, parameters, where)


def check_keys(names: Collection[str], known: Collection[str], where: str) -> None:
    for name in names:
        if name not in known:
            key = f"{where}.{name}" if where else name
            raise DataError(f"unknown config key {key!r}. {suggest(name, known)}")


def _resolve(name: str) -> Callable[..., Any]:
    module_name, _, attribute = str(name).rpartition(".")
    if not module_name:
        raise DataError(f"a {COMPONENT} is a dotted name such as 'mmdata.vqa_dataset', not {name!r}")
    # The `mmdata` command does not look in the working directory by itself, as `python -m` does.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise DataError(f"cannot import the {COMPONENT} {name!r}: {error}") from error
    if not callable(component := getattr(module, attribute, None)):
        public = [each for each in dir(module) if not each.startswith("_")]
        raise DataError(f"there is no {COMPONENT} {name!r}. {suggest(attribute, public)}")
    return component  # type: ignore[no-any-return]

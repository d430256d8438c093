"""`_component_`: a config names a callable, and its sibling keys are the arguments."""

import importlib
import inspect
import re
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from mmdata.errors import DataError, suggest

COMPONENT = "_component_"
_NUMBER_ANNOTATION = re.compile(r"(int|float|bool)( \| (int|float|bool|None))*")


def instantiate(node: Any, *args: Any) -> Any:
    """Call each component in a config value, the innermost first. `args` go to the outermost."""
    if isinstance(node, list):
        return [instantiate(item) for item in node]
    if not isinstance(node, dict):
        return node
    arguments = {key: instantiate(value) for key, value in node.items() if key != COMPONENT}
    if COMPONENT not in node:
        return arguments
    component = _resolve(node[COMPONENT])
    try:
        inspect.signature(component).bind(*args, **arguments)
    except TypeError as error:
        raise DataError(f"the config's arguments do not fit {node[COMPONENT]}: {error}") from None
    return component(*args, **arguments)


def check_components(node: Any, where: str) -> None:
    """Refuse an unknown component or argument without calling anything."""
    if isinstance(node, dict) and COMPONENT in node:
        arguments = {key: value for key, value in node.items() if key != COMPONENT}
        check_arguments(_resolve(node[COMPONENT]), arguments, where)
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        check_components(child, f"{where}.{key}")


def check_arguments(function: Callable[..., Any], arguments: Any, where: str) -> None:
    """Refuse an unknown argument, and a text where a number or a truth value is due."""
    if not isinstance(arguments := arguments or {}, Mapping):
        raise DataError(f"{where} must hold keys and values, not {arguments!r:.80}")
    parameters = inspect.signature(function).parameters
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
        check_keys(arguments, parameters, where)
    for name, value in arguments.items():
        if isinstance(value, str) and name in parameters:
            kind = inspect.formatannotation(parameters[name].annotation).strip("'")
            if _NUMBER_ANNOTATION.fullmatch(kind):
                raise DataError(f"{where}.{name} is not valid: it takes {kind}, not {value!r:.80}")


def check_keys(names: Collection[str], known: Collection[str], where: str) -> None:
    for name in names:
        if name not in known:
            key = f"{where}.{name}" if where else name
            raise DataError(f"unknown config key {key!r}. {suggest(name, known)}")


def _resolve(name: str) -> Callable[..., Any]:
    module_name, _, attribute = str(name).rpartition(".")
    if not all(module_name.split(".")):
        raise DataError(f"a {COMPONENT} is a dotted name such as 'mmdata.vqa_dataset', not {name!r}")
    # The `mmdata` command does not look in the working directory by itself, as `python -m` does.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        moved = name.startswith(("torchtune.data.", "torchtune.datasets."))
        hint = f". Did you mean 'mmdata.{attribute}'?" if moved else ""
        raise DataError(f"cannot import the {COMPONENT} {name!r}: {error}{hint}") from error
    if not callable(component := getattr(module, attribute, None)):
        public = [each for each in dir(module) if not each.startswith("_")]
        raise DataError(f"there is no {COMPONENT} {name!r}. {suggest(attribute, public)}")
    return component  # type: ignore[no-any-return]

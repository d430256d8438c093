"""The keywords that a component takes, with those that it hands on through `**options`."""

import dataclasses
import inspect
import sys
import typing
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

# A builder passes these itself.
_INNER_KEYWORDS = ("self", "message_transform", "model_transform", "tokenizer", "allow_bad_rows")


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """Of a class, that of its `__init__`: a `__new__` or a metaclass would hide it."""
    if isinstance(function, type) and inspect.isfunction(init := function.__init__):  # type: ignore[misc]
        whole = inspect.signature(init)
        return whole.replace(parameters=list(whole.parameters.values())[1:])
    try:
        return inspect.signature(function)
    except ValueError:  # Some builtins have none.
        return inspect.signature(lambda *arguments, **keywords: None)


def takes_any_keyword(function: Callable[..., Any]) -> bool:
    return any(each.kind is each.VAR_KEYWORD for each in signature(function).parameters.values())


def is_ours(function: object) -> bool:
    return str(getattr(function, "__module__", "")).startswith("mmdata.")


def keywords(function: Callable[..., Any]) -> dict[str, Any]:
    """The annotation of each named parameter, or `Any` where it has none that can be read."""
    return {
        name: _annotation(function, parameter)
        for name, parameter in signature(function).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }


def handed_on(function: Callable[..., Any]) -> dict[str, Any]:
    """The keywords of the mmdata functions and classes that this one gives its `**options` to."""
    found: dict[str, Any] = {}
    for receiver in _receivers(function):
        found = handed_on(receiver) | keywords(receiver) | found
    return {name: annotation for name, annotation in found.items() if name not in _INNER_KEYWORDS}


def loader_keywords() -> dict[str, Any]:
    """What `datasets.load_dataset` takes: its own keywords, and the settings of each file format."""
    import datasets

    names = [name for name in keywords(datasets.load_dataset) if name != "path"]
    formats = [datasets.BuilderConfig]
    for each in formats:
        formats.extend(each.__subclasses__())
        names.extend(field.name for field in dataclasses.fields(each))
    return dict.fromkeys(names, Any)


def _receivers(function: Callable[..., Any]) -> Iterator[Callable[..., Any]]:
    """Read from the code, so that no list has to be kept in step with the builders."""
    named: list[Any] = []
    if isinstance(function, type):
        named.extend(function.__bases__)
        function = function.__init__  # type: ignore[misc]
    if inspect.isfunction(function):
        variables = inspect.getclosurevars(function)
        used = {**variables.nonlocals, **variables.globals}
        named.extend(value for name, value in used.items() if name != "__class__" and value is not function)
    for each in named:
        if is_ours(each) and (inspect.isfunction(each) or inspect.isclass(each)) and takes_any_keyword(each):
            yield each


def _annotation(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    module = sys.modules.get(getattr(function, "__module__", ""))
    # One at a time, since a name that is imported only for type checkers would spoil all the others.
    holder = SimpleNamespace(__annotations__={"value": parameter.annotation})
    try:
        annotation = typing.get_type_hints(holder, vars(module) if module else {})["value"]
        return annotation | None if parameter.default is None else annotation
    except (NameError, TypeError, AttributeError, SyntaxError):
        return Any

"""The keywords that a component takes, with their annotations."""

import dataclasses
import inspect
import sys
import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from mmdata.options import signature_of


def keywords(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the annotation of each named parameter, or `Any` where it has none that can be read."""
    return {
        name: _resolved_annotation(function, parameter)
        for name, parameter in signature_of(function).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }


def loader_keywords() -> dict[str, Any]:
    """Return the options of our readers, of `datasets.load_dataset`, and of each of its file formats."""
    import datasets

    from mmdata.io.rows.files import READER_OPTIONS

    names = [name for name in keywords(datasets.load_dataset) if name != "path"]
    formats = [datasets.BuilderConfig]
    for each in formats:
        formats.extend(each.__subclasses__())
        names.extend(field.name for field in dataclasses.fields(each))
    return dict.fromkeys([*names, *READER_OPTIONS], Any)


def _resolved_annotation(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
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

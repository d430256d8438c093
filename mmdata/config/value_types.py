"""Whether a value from YAML fits a Python annotation. Only what is surely wrong is refused."""

import os
import types
from collections import abc
from typing import Any, Literal, Union, get_args, get_origin

from mmdata.errors import DataError, suggest

COMPONENT = "_component_"

_SCALARS: dict[Any, tuple[type, ...]] = {
    bool: (bool,),
    int: (int,),
    float: (int, float),
    str: (str,),
    types.NoneType: (types.NoneType,),
}
_WORDS: dict[Any, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "a text",
    types.NoneType: "null",
}
_LISTS = (list, tuple, set, frozenset, abc.Sequence, abc.Collection, abc.Iterable, abc.Set)
_MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)


def check_value(value: Any, annotation: Any, where: str, *, may_be_component: bool = True) -> None:
    """Refuse a value of the wrong type. What a `_component_` gives is unknown until it is called."""
    if may_be_component and isinstance(value, dict) and COMPONENT in value:
        return
    kinds = alternatives(annotation)
    if value == "None" and types.NoneType in kinds:
        raise DataError(f"{where} is the text 'None'. For no value, write null")
    fitting = [kind for kind in kinds if _fits(value, kind)]
    if not fitting:
        raise DataError(f"{where} is not valid: {_complaint(value, kinds)}")
    if len(fitting) == 1:
        _check_items(value, fitting[0], where)


def alternatives(annotation: Any) -> tuple[Any, ...]:
    if get_origin(annotation) in (Union, types.UnionType):
        return get_args(annotation)
    return (types.NoneType if annotation is None else annotation,)


def _fits(value: Any, kind: Any) -> bool:
    base = get_origin(kind) or kind
    if base is Literal:
        return value in get_args(kind)
    if base in _SCALARS:
        return type(value) in _SCALARS[base]
    if base in _LISTS:
        return isinstance(value, list) or (isinstance(value, dict) and issubclass(dict, base))
    if base in _MAPPINGS:
        return isinstance(value, dict)
    if _is_path(base):
        return isinstance(value, str)
    return not _is_callable(base)


def _is_path(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, os.PathLike)


def _is_callable(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, abc.Callable)  # type: ignore[arg-type]


def _check_items(value: Any, kind: Any, where: str) -> None:
    base, inner = get_origin(kind), get_args(kind)
    if base in _MAPPINGS and inner:
        for key, item in value.items():
            check_value(key, inner[0], f"a key of {where}")
            check_value(item, inner[1], f"{where}.{key}")
    elif base in _LISTS and isinstance(value, list) and (len(inner) == 1 or ... in inner):
        for index, item in enumerate(value):
            check_value(item, inner[0], f"{where}.{index}")


def _complaint(value: Any, kinds: tuple[Any, ...]) -> str:
    choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
    if choices:
        return f"{value!r:.80} is no choice. {suggest(value, choices)}"
    words = dict.fromkeys(_word(get_origin(kind) or kind) for kind in kinds)
    complaint = f"it takes {', or '.join(words)}, not {value!r:.80}"
    if str in kinds and isinstance(value, bool | int | float | dict):
        return f"{complaint}. If that is meant as a text, put it in quotes"
    return complaint


def _word(base: Any) -> str:
    if base in _LISTS:
        return "a list"
    if base in _MAPPINGS:
        return "keys and values"
    return _WORDS.get(base) or ("a text" if _is_path(base) else f"{{{COMPONENT}: NAME, ...}}")

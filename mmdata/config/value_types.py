"""Checking a config's values with pydantic, and wording its errors in the terms of YAML."""

import os
from collections import abc
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeAlias, TypeVar, Union, get_args, get_origin

from pydantic import AfterValidator, BeforeValidator, TypeAdapter, ValidationError, WrapValidator

from mmdata.config.credentials import SECRET_KEYS, without_secrets
from mmdata.errors import DataError, suggest

COMPONENT = "_component_"

_LISTS = (list, tuple, set, frozenset, abc.Sequence, abc.Collection, abc.Iterable, abc.Set)
_MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)
# What a key takes, by the type of pydantic's error.
_EXPECTED = {
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a number",
    "string_type": "a text",
    "list_type": "a list",
    "dict_type": "keys and values",
    "dataclass_exact_type": "keys and values",
    "callable_type": f"{{{COMPONENT}: NAME, ...}}",
}


def _refuse_text_none(value: Any) -> Any:
    if value == "None":
        raise ValueError("is the text 'None'. For no value, write null")
    return value


T = TypeVar("T")
Nullable: TypeAlias = Annotated[T | None, BeforeValidator(_refuse_text_none)]


def one_of(choices: Collection[Any]) -> AfterValidator:
    """Make a validator that refuses any other value, and suggests the nearest choice."""

    def check(value: Any) -> Any:
        if value not in choices:
            raise ValueError(
                f"is not valid: {without_secrets(value)!r:.80} is no choice. {suggest(value, choices)}"
            )
        return value

    return AfterValidator(check)


def check_value(value: Any, annotation: Any, where: str) -> None:
    """Raise DataError unless the value of the key `where` has this type. Nothing is coerced."""
    with naming_keys(value, where):
        TypeAdapter(annotation).validate_python(value, strict=True)


def yaml_type(annotation: Any) -> Any:
    """Translate a parameter's annotation into the type of the config values that may be given for it."""
    members = [_yaml_member(member) for member in union_members(annotation)]
    # Where several members are lists, or several are dicts, any items pass.
    origins = [get_origin(member) for member in members]
    members += [origin for origin in (list, dict) if origins.count(origin) > 1]
    union: Any = Union[*members]
    if NoneType in members:
        union = Nullable[union]  # type: ignore[misc]
    return Annotated[union, WrapValidator(_unless_component)]


def union_members(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _yaml_member(annotation: Any) -> Any:
    base, inner = get_origin(annotation) or annotation, get_args(annotation)
    if base in (bool, int, float, str, NoneType):
        return base
    if base is Literal:
        return Annotated[Any, one_of(inner)]
    if base in _MAPPINGS:
        return dict[*map(yaml_type, inner)] if len(inner) == 2 else dict  # type: ignore[misc]
    if base in _LISTS:
        items: Any = list[yaml_type(inner[0])] if len(inner) == 1 or ... in inner else list  # type: ignore[misc]
        return items | dict if issubclass(dict, base) else items
    if isinstance(base, type) and issubclass(base, os.PathLike):
        return str
    # Only what is surely wrong is refused, and another class may accept a plain value.
    return Callable if isinstance(base, type) and issubclass(base, Callable) else Any  # type: ignore[arg-type]


def _unless_component(value: Any, validate: Callable[[Any], Any]) -> Any:
    """Accept any `_component_`, since its result is unknown until it is called."""
    return value if isinstance(value, dict) and COMPONENT in value else validate(value)


@contextmanager
def naming_keys(value: Any, where: str) -> Iterator[None]:
    """Turn pydantic's error about `value`, which stands at `where`, into a DataError that names the key."""
    try:
        yield
    except ValidationError as failure:
        # Each member of a union reports an error. The deepest is from the member that the user meant.
        errors = [(_key_path(value, error["loc"]), error) for error in failure.errors()]
        path, _ = max(errors, key=lambda each: len(each[0]))
        key = ".".join(map(str, [where, *path] if where else path))
        raise DataError(_error_message(key, [error for at, error in errors if at == path])) from None


def _key_path(value: Any, location: Sequence[str | int]) -> list[str | int]:
    """Return the keys and indices of an error's location, without pydantic's labels of union members."""
    path = []
    for part in location:
        if part in value if isinstance(value, dict) else isinstance(value, list) and isinstance(part, int):
            path.append(part)
            value = value[part]
    return path


def _error_message(key: str, errors: list[Any]) -> str:
    first = next((error for error in errors if error["type"] not in _EXPECTED), errors[0])
    if "[key]" in first["loc"]:
        key, errors = f"the key {key}", [first]
    match first["type"]:
        case "missing":
            return f"the config lacks the key {first['loc'][-1]!r}"
        case "greater_than_equal":
            return f"{key} must be at least {first['ctx']['ge']}, not {first['input']}"
        case "value_error":
            return f"{key} {first['ctx']['error']}"
        case kind if kind not in _EXPECTED:
            return f"{key} is not valid: {first['msg']}"
    expected = dict.fromkeys(_EXPECTED[error["type"]] for error in errors)
    is_secret = not set(key.removeprefix("the key ").split(".")).isdisjoint(SECRET_KEYS)
    given = f"a {type(first['input']).__name__}" if is_secret else f"{without_secrets(first['input'])!r:.80}"
    message = f"{key} is not valid: it takes {', or '.join(expected)}, not {given}"
    if "a text" in expected and isinstance(first["input"], int | float | dict):
        return f"{message}. If that is meant as a text, put it in quotes"
    return message


def arguments_of(section: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a section gives its component."""
    return {key: value for key, value in section.items() if key != COMPONENT}

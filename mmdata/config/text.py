"""Reading a config's YAML and the command line's overrides into plain values."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from mmdata.config.credentials import SECRET_KEYS, shown_override
from mmdata.config.live import with_sections
from mmdata.config.scalars import as_typed
from mmdata.config.value_types import COMPONENT
from mmdata.errors import Code, DataError, suggest
from mmdata.io.rows.text import read_text
from mmdata.limits import Limit

_FOLDER_KEY = "config_dir"
_MAX_DEPTH = Limit("MMDATA_MAX_CONFIG_DEPTH", 50)
# With these, null and {} mean opposite things, and a section whose lines are commented out reads as null.
_NEVER_BLANK = ("lora", "mesh_encoder")
_PASTING_MISTAKES = {
    r"```": "is a Markdown fence: delete it",
    r" *\t": "is indented with a tab: use spaces",
    r" *(-|\w+:)?\xa0": "has a no-break space, as text from a web page may: type a plain one",
}


@contextmanager
def _refusing_deep_values() -> Iterator[None]:
    """Aliases, interpolations and dicts can nest deeply where no text does."""
    try:
        yield
    except RecursionError:
        raise DataError("the config is nested too deeply for Python", code=Code.OVER_LIMIT) from None


def read_values(file: Path, overrides: Sequence[str]) -> dict[str, Any]:
    try:
        return parse_values(read_text(file), overrides, file.absolute().parent)
    except OSError as error:
        raise DataError(f"cannot read the config: {error.strerror}") from None


@_refusing_deep_values()
def parse_values(text: str, overrides: Sequence[str], folder: Path) -> dict[str, Any]:
    return _with_folder(_parse(text), overrides, folder)


@_refusing_deep_values()
def resolve_values(values: Mapping[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Read a config that is given as a dict. Its `${config_dir}` is the working directory."""
    try:
        tree = OmegaConf.create(with_sections(values), flags={"allow_objects": True})
    except OmegaConfBaseException as error:
        raise _as_data_error(error) from None
    return _with_folder(tree, overrides, Path.cwd())


def _with_folder(tree: DictConfig, overrides: Sequence[str], folder: Path) -> dict[str, Any]:
    tree[_FOLDER_KEY] = escape_interpolations(str(folder))
    return {key: value for key, value in _override_and_resolve(tree, overrides).items() if key != _FOLDER_KEY}


@_refusing_deep_values()
def overridden(values: Mapping[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Apply overrides to values that are already resolved, in which a `${` is plain text."""
    return _override_and_resolve(OmegaConf.create(escape_interpolations(dict(values))), overrides)


def escape_interpolations(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: escape_interpolations(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escape_interpolations(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def _override_and_resolve(tree: DictConfig, overrides: Sequence[str]) -> dict[str, Any]:
    for override in overrides:
        _apply_override(tree, override)
    try:
        values: Any = OmegaConf.to_container(tree, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise DataError(f"the config needs a value: pass {error.full_key}=VALUE, or edit it") from None
    except OmegaConfBaseException as error:
        raise _as_data_error(error) from None
    return dict(values)


def _as_data_error(error: OmegaConfBaseException) -> DataError:
    if not set(str(error.full_key).split(".")).isdisjoint(SECRET_KEYS):
        return DataError(f"{error.full_key} is not valid: a ${{...}} in it cannot be resolved")
    return DataError(f"{error.full_key or 'the config'} is not valid: {_first_line(error)}")


def _parse(text: str) -> DictConfig:
    try:
        _check_top_level(root := _compose(text))
        tree = OmegaConf.create(as_typed(text, root))
    except yaml.YAMLError as error:
        raise DataError(f"the config is not valid YAML: {_yaml_problem(error, text)}") from None
    except OmegaConfBaseException as error:
        raise _as_data_error(error) from None
    assert isinstance(tree, DictConfig)
    return tree


def _compose(text: str) -> yaml.Node | None:
    # Parsing does not recurse, but composing does, and OmegaConf's C parser would overflow the stack.
    depth = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.CollectionStartEvent):
            _MAX_DEPTH.check(depth := depth + 1, "levels of nesting in the config")
    root: yaml.Node | None = yaml.compose(text, yaml.SafeLoader)
    return root


def _check_top_level(root: yaml.Node | None) -> None:
    if not isinstance(root, yaml.MappingNode):
        raise DataError("a config must be a mapping with the keys 'model', 'dataset' and 'training'")
    for key, value in root.value:
        if key.value == _FOLDER_KEY:
            raise DataError(f"{_FOLDER_KEY} is the config's folder, and cannot be set")
        if key.value in _NEVER_BLANK and value.value == "":
            raise DataError(f"{key.value} is blank: write {{}} for its defaults, or null to do without it")


def parse_override(override: str) -> Any:
    """Check an override's form, and return its value, unresolved. One that removes a key gives None."""
    path, text = _split_override(override)
    with _refusing_deep_values(), _naming_override(override):
        return _parse_override_value(text, path) if text else None


def _apply_override(tree: DictConfig, override: str) -> None:
    path, text = _split_override(override)
    with _naming_override(override):
        if text:
            _set(tree, path, _parse_override_value(text, path))
        else:
            _remove(tree, path)


def _split_override(override: str) -> tuple[list[str], str]:
    """Return the key's parts and the value's text, which is empty if the override removes the key."""
    key, has_value, text = (part.strip() for part in override.partition("="))
    removes, shown = key.startswith("~"), shown_override(override)
    path = key.removeprefix("~").split(".")
    if removes == bool(has_value) or not all(path) or path[0] == _FOLDER_KEY:
        raise DataError(f"an override looks like key.sub=value or ~key.sub, and {shown!r} does not")
    if has_value and not text:
        raise DataError(f"the override {shown!r} has no value. For none, write {key}=null")
    return path, text


@contextmanager
def _naming_override(override: str) -> Iterator[None]:
    shown = shown_override(override)
    try:
        yield
    except DataError:
        raise
    except yaml.YAMLError as error:
        # The parser's words may quote the value.
        problem = getattr(error, "problem", error) if shown == override else "it cannot be parsed"
        reason = f"{problem}. If it is meant as a text, put it in quotes"
        raise DataError(f"the override {shown!r} is not valid YAML: {reason}") from None
    except (OmegaConfBaseException, TypeError, ValueError) as error:
        problem = _first_line(error) if shown == override else type(error).__name__
        raise DataError(f"the override {shown!r} is not valid: {problem}") from None


def _parse_override_value(text: str, path: list[str]) -> Any:
    # On a command line, "Answer in 1 word #tag" holds no comment.
    if "#" in text and text[0] not in "'\"[{":
        return text
    text = as_typed(text, _compose(text), path)
    parsed: Any = OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))
    return parsed["value"]


def _set(tree: DictConfig, path: list[str], value: Any) -> None:
    # Another component would not take the arguments of the one that it replaces.
    merges = isinstance(value, dict) and COMPONENT not in value
    _copy_interpolated_sections(tree, path if merges else path[:-1])
    OmegaConf.update(tree, ".".join(path), value, merge=merges)


def _remove(tree: DictConfig, path: list[str]) -> None:
    _copy_interpolated_sections(tree, path[:-1])
    parent = OmegaConf.select(tree, ".".join(path[:-1]))
    keys = (
        parent if isinstance(parent, DictConfig) else range(len(parent)) if OmegaConf.is_list(parent) else ()
    )
    by_name = {str(key): key for key in keys if key != _FOLDER_KEY}
    if path[-1] not in by_name:
        raise DataError(f"there is no {'.'.join(path)!r} to remove. {suggest(path[-1], by_name)}")
    del parent[by_name[path[-1]]]


def _copy_interpolated_sections(tree: DictConfig, path: list[str]) -> None:
    """Copy each `${section}` on the way. OmegaConf would follow it, and change the section that it names."""
    for depth in range(1, len(path) + 1):
        key = ".".join(path[:depth])
        node = OmegaConf.select(tree, key, throw_on_resolution_failure=False)
        if OmegaConf.is_config(node):
            OmegaConf.update(tree, key, OmegaConf.to_container(node), merge=False)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


def _yaml_problem(error: yaml.YAMLError, text: str) -> str:
    if not isinstance(error, yaml.MarkedYAMLError) or (mark := error.problem_mark) is None:
        return _first_line(error)
    # The parser stumbles on or after the line at fault.
    lines = list(enumerate(text.splitlines()[: mark.line + 1], start=1))
    for pattern, cause in _PASTING_MISTAKES.items():
        for number, line in lines:
            if re.match(pattern, line):
                return f"line {number} {cause}"
    return f"line {mark.line + 1}, column {mark.column + 1}: {error.problem}"

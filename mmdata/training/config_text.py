"""A config's YAML and the overrides of the command line, as plain values."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from mmdata.errors import DataError, suggest
from mmdata.io.rows.text import read_text
from mmdata.training.value_types import COMPONENT

_FOLDER_KEY = "config_dir"
# With these, null and {} mean opposite things, and a section whose lines are commented out reads as null.
_NEVER_BLANK = ("lora", "mesh_encoder")


def read_values(file: Path, overrides: Sequence[str]) -> dict[str, Any]:
    try:
        tree = _parse(read_text(file))
        tree[_FOLDER_KEY] = str(file.absolute().parent).replace("${", r"\${")
        for override in overrides:
            _apply(tree, override)
        values: Any = OmegaConf.to_container(tree, resolve=True, throw_on_missing=True)
    except OSError as error:
        raise DataError(f"cannot read the config: {error.strerror}") from None
    except MissingMandatoryValue as error:
        raise DataError(f"the config needs a value: pass {error.full_key}=VALUE, or edit it") from None
    except OmegaConfBaseException as error:
        raise DataError(f"{error.full_key or 'the config'} is not valid: {_first_line(error)}") from None
    except yaml.YAMLError as error:
        raise DataError(f"the config is not valid YAML: {_yaml_problem(error)}") from None
    return {key: value for key, value in values.items() if key != _FOLDER_KEY}


def _parse(text: str) -> DictConfig:
    root = yaml.compose(text, yaml.SafeLoader)
    if not isinstance(root, yaml.MappingNode):
        raise DataError("a config must be a mapping with the keys 'model', 'dataset' and 'training'")
    for key, value in root.value:
        if key.value == _FOLDER_KEY:
            raise DataError(f"{_FOLDER_KEY} is the config's folder, and cannot be set")
        if key.value in _NEVER_BLANK and value.value == "":
            raise DataError(f"{key.value} is blank: write {{}} for its defaults, or null to do without it")
    tree = OmegaConf.create(text)
    assert isinstance(tree, DictConfig)
    return tree


def _apply(tree: DictConfig, override: str) -> None:
    key, has_value, text = (part.strip() for part in override.partition("="))
    removes = key.startswith("~")
    path = key.removeprefix("~").split(".")
    if removes == bool(has_value) or not all(path) or path[0] == _FOLDER_KEY:
        raise DataError(f"an override looks like key.sub=value or ~key.sub, and {override!r} does not")
    if has_value and not text:
        raise DataError(f"the override {override!r} has no value. For none, write {key}=null")
    try:
        if removes:
            _remove(tree, path)
        else:
            _set(tree, path, _value(text))
    except DataError:
        raise
    except yaml.YAMLError as error:
        reason = f"{getattr(error, 'problem', error)}. If it is meant as a text, put it in quotes"
        raise DataError(f"the override {override!r} is not valid YAML: {reason}") from None
    except (OmegaConfBaseException, TypeError, ValueError) as error:
        raise DataError(f"the override {override!r} is not valid: {_first_line(error)}") from None


def _value(text: str) -> Any:
    # On a command line, "Answer in 1 word #tag" holds no comment.
    if "#" in text and text[0] not in "'\"[{":
        return text
    parsed: Any = OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))
    return parsed["value"]


def _set(tree: DictConfig, path: list[str], value: Any) -> None:
    # Another component would not take the arguments of the one that it replaces.
    merges = isinstance(value, dict) and COMPONENT not in value
    _detach(tree, path if merges else path[:-1])
    OmegaConf.update(tree, ".".join(path), value, merge=merges)


def _remove(tree: DictConfig, path: list[str]) -> None:
    _detach(tree, path[:-1])
    parent = OmegaConf.select(tree, ".".join(path[:-1]))
    keys = (
        parent if isinstance(parent, DictConfig) else range(len(parent)) if OmegaConf.is_list(parent) else ()
    )
    by_name = {str(key): key for key in keys if key != _FOLDER_KEY}
    if path[-1] not in by_name:
        raise DataError(f"there is no {'.'.join(path)!r} to remove. {suggest(path[-1], by_name)}")
    del parent[by_name[path[-1]]]


def _detach(tree: DictConfig, path: list[str]) -> None:
    """Copy each `${section}` on the way. OmegaConf would follow it, and change the section that it names."""
    for depth in range(1, len(path) + 1):
        key = ".".join(path[:depth])
        node = OmegaConf.select(tree, key, throw_on_resolution_failure=False)
        if OmegaConf.is_config(node):
            OmegaConf.update(tree, key, OmegaConf.to_container(node), merge=False)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


def _yaml_problem(error: yaml.YAMLError) -> str:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return _first_line(error)
    mark = error.problem_mark
    return f"line {mark.line + 1}, column {mark.column + 1}: {error.problem}"

"""The part of a run's config that `mmdata eval` reads, with the user's overrides."""

import warnings
from collections.abc import Collection, Sequence
from typing import Annotated, Any

from pydantic import Field

from mmdata.config.components import COMPONENT, nested_sections
from mmdata.config.config import Config
from mmdata.config.credentials import HIDDEN_QUERY, shown_override
from mmdata.config.dataset_parts import listed_sections, opens_store
from mmdata.config.live import holds_unsaved
from mmdata.config.text import overridden, parse_override
from mmdata.config.value_types import check_value
from mmdata.errors import DataError, suggest

_SECTIONS = ("eval_dataset", "metrics", "storage_options")
_SINGLE_VALUES = {
    "max_new_tokens": Annotated[int, Field(ge=1)],
    "eval_loss": bool,
    "training.per_device_eval_batch_size": Annotated[int, Field(ge=1)],
    "training.seed": Annotated[int, Field(ge=0)],
}
# These pick rows within a source, so they say nothing of another.
CHOICES_WITHIN_SOURCE = ("split", "data_files", "data_dir", "name", "revision")


def check_overrides(overrides: Sequence[str]) -> None:
    """Refuse the overrides that are wrong for any run."""
    for key in map(key_of, overrides):
        if key.partition(".")[0] not in _SECTIONS and key not in _SINGLE_VALUES:
            choices = (*_SECTIONS, "eval_dataset.source", "eval_dataset.split", *_SINGLE_VALUES)
            raise DataError(f"an evaluation cannot change {key!r}. {suggest(key, choices)}")
    for key, value in {key_of(each): parse_override(each) for each in overrides}.items():
        # A text may be an interpolation, which is checked once it is resolved.
        if key in _SINGLE_VALUES and "${" not in str(value):
            check_value(value, _SINGLE_VALUES[key], key)


def evaluation_settings(config: Config, overrides: Sequence[str]) -> dict[str, Any]:
    """Return the keys that an evaluation reads. `eval_dataset` defaults to `dataset`."""
    check_overrides(overrides)
    keys = [key_of(each) for each in overrides]
    training = {
        "per_device_eval_batch_size": config.training.get("per_device_eval_batch_size", 8),
        "seed": config.training.get("seed", 42),
    }
    values: dict[str, Any] = {
        "eval_dataset": config.eval_dataset or config.dataset,
        "metrics": config.metrics,
        "max_new_tokens": config.max_new_tokens,
        "eval_loss": config.eval_loss,
        "training": training,
        "storage_options": {},
    }
    # One at a time, since an override may turn a section into a list, or shorten the list.
    for override in overrides:
        values = _apply(values, override, keys)
    values["metrics"] = _without_unsaved(values.get("metrics") or [])
    sections = listed_sections(values.get("eval_dataset"))
    if not sections or not all(isinstance(each, dict) and COMPONENT in each for each in sections):
        raise DataError(f"eval_dataset needs a {COMPONENT}. For another file, pass eval_dataset.source=FILE")
    if holds_unsaved([section | {"image_transform": None} for section in sections]):
        raise DataError(
            "the run was given its rows, or a part of their section, as a Python object, which it could not "
            f"save. Pass eval_dataset={{{COMPONENT}: NAME, source: FILE}}"
        )
    if any(map(holds_store, sections)):
        raise DataError(
            "a store holds no questions to answer. Name the held-out rows and their builder, as in "
            f"eval_dataset={{{COMPONENT}: mmdata.instruct_dataset, source: FILE}}"
        )
    for key, annotation in _SINGLE_VALUES.items():
        check_value((values | values["training"]).get(key.removeprefix("training.")), annotation, key)
    if "eval_dataset.source" in keys and len(sections) > 1:
        values["eval_dataset"] = _as_one_section(sections)
    if config.eval_dataset is None:
        _refuse_unasked_training_rows(sections, listed_sections(config.dataset), overrides)
    check_value(options := values.get("storage_options", {}), dict[str, Any], "storage_options")
    _give_credentials(values["eval_dataset"], options)
    return values


def holds_store(section: dict[str, Any]) -> bool:
    return any(opens_store(each) for _, each in nested_sections(section, ""))


def _give_credentials(sections: Any, options: dict[str, Any]) -> None:
    """Give the options to each section that reads rows, and refuse a URL that lost its query."""
    for place, section in nested_sections(sections, "eval_dataset"):
        for key, value in section.items():
            texts = [
                each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)
            ]
            if any(HIDDEN_QUERY in each for each in texts):
                reason = f"a run does not keep a URL's query, which may be secret: pass {place}.{key}=URL"
                raise DataError(reason)
        if options and "source" in section and COMPONENT in section:
            section.setdefault("storage_options", options)


def _without_unsaved(metrics: Any) -> Any:
    if not holds_unsaved(metrics):
        return metrics
    names = ", ".join(str(each.get(COMPONENT)) for each in filter(holds_unsaved, metrics))
    warnings.warn(f"these metrics were Python objects, and are left out: {names}", stacklevel=1)
    return [each for each in metrics if not holds_unsaved(each)]


def key_of(override: str) -> str:
    return override.partition("=")[0].strip().removeprefix("~")


def _apply(values: dict[str, Any], override: str, keys: Collection[str]) -> dict[str, Any]:
    """Apply an override. In a list of sections, one that names no position changes them all."""
    sections, shown = values.get("eval_dataset"), shown_override(override)
    top, *path = key_of(override).split(".")
    if top != "eval_dataset" or not path:
        return overridden(values, [override])
    if not isinstance(sections, list):
        if path[0].isdecimal():
            raise DataError(f"eval_dataset is one section and no list: leave .{path[0]} out of {shown!r}")
        if path == ["source"]:
            values = values | {top: _without_choices(sections, top, keys)}
        return overridden(values, [override])
    if not path[0].isdecimal():
        for at in range(len(sections)):
            values = _apply(values, override.replace(top, f"{top}.{at}", 1), keys)
        return values
    if (at := int(path[0])) >= len(sections):
        raise DataError(f"{shown!r} names no section: eval_dataset has {len(sections)}, counted from 0")
    if path[1:] == ["source"]:
        changed = _without_choices(sections[at], f"{top}.{at}", keys)
        values = values | {top: [*sections[:at], changed, *sections[at + 1 :]]}
    return overridden(values, [override])


def _without_choices(section: Any, where: str, keys: Collection[str]) -> Any:
    """Drop the CHOICES_WITHIN_SOURCE of a section that gets another source, unless the user typed them."""
    if not isinstance(section, dict) or where in keys or "eval_dataset" in keys:
        return section
    stale = [
        key for key in CHOICES_WITHIN_SOURCE if {f"{where}.{key}", f"eval_dataset.{key}"}.isdisjoint(keys)
    ]
    return {key: value for key, value in section.items() if key not in stale}


def _as_one_section(sections: list[Any]) -> Any:
    if any(each != sections[0] for each in sections):
        raise DataError(
            "the run has several dataset sections that read rows in different ways, so eval_dataset.source "
            "does not say how to read the file. Change one section, as in eval_dataset.0.source=FILE, and "
            f"remove another with ~eval_dataset.1, or pass eval_dataset={{{COMPONENT}: NAME, source: FILE}}"
        )
    return sections[0]


def _refuse_unasked_training_rows(sections: list[Any], trained: list[Any], overrides: Sequence[str]) -> None:
    keys = [key_of(each) for each in overrides if "=" in each]
    for at, section in enumerate(sections):
        places = ("eval_dataset", f"eval_dataset.{at}")
        is_named = any(f"{place}{key}" in keys for place in places for key in ("", ".source", ".split"))
        # Removing a section moves those after it, so the file that was typed counts too.
        is_named |= any(each.endswith(f".source={section.get('source')}") for each in overrides)
        if section in trained and not is_named:
            where = places[len(sections) > 1]
            raise DataError(
                f"the run's config has no eval_dataset. Name the held-out rows, as in "
                f"{where}.source=test.jsonl or {where}.split=validation"
            )

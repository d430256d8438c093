"""The model transform of a config whose datasets, or whose transform, are Python objects."""

from typing import Any

from mmdata.config.config import DEFAULT_TRANSFORM, Config
from mmdata.config.credentials import without_secrets
from mmdata.config.live import Live, live_value
from mmdata.config.value_types import COMPONENT, arguments_of
from mmdata.datasets.sft import MessageDataset, source_datasets
from mmdata.errors import Code, DataError, located
from mmdata.transforms.tokens.huggingface import HuggingFaceTransform
from mmdata.transforms.tokens.processors import name_of


@located(code=Code.BAD_CONFIG)
def adopt_live_transform(config: Config) -> Any:
    """Return the transform that the config's objects came with, if any, and describe it in the config.

    A run that batched and answered with another transform than its samples' would be wrong in silence.
    """
    found = _live_transforms(config)
    if not found:
        return None
    (place, transform), *others = found
    for other_place, other in others:
        if _identity(other) != _identity(transform):
            raise DataError(f"{place} and {other_place} have different model transforms: build both with one")
    is_live = live_value(config.transform) is not None
    given = arguments_of(config.transform)
    if type(transform) is HuggingFaceTransform:
        if not is_live and config.transform_component[COMPONENT] != DEFAULT_TRANSFORM:
            raise DataError(f"{place} was built with a HuggingFaceTransform: leave out the transform section")
        for key in given.keys() & transform.settings.keys():
            if given[key] != (own := transform.settings[key]):
                wanted, own = without_secrets([given[key], own])
                raise DataError(f"transform.{key} is {wanted!r}, but {place} was built with {own!r}")
        config.transform = transform.settings
    elif is_live or COMPONENT not in config.transform:
        if given:
            raise DataError(f"transform.{next(iter(given))} cannot change the transform that {place} has")
        config.transform = {COMPONENT: Live(transform)}
    return transform


def _live_transforms(config: Config) -> list[tuple[str, Any]]:
    found = [] if (own := live_value(config.transform)) is None else [("transform", own)]
    for name, sections in (("dataset", config.dataset), ("eval_dataset", config.eval_dataset)):
        for dataset in map(live_value, sections if isinstance(sections, list) else [sections]):
            parts = [] if dataset is None else source_datasets(dataset)
            found += [(name, part.model_transform) for part in parts if isinstance(part, MessageDataset)]
    return found


def _identity(transform: Any) -> object:
    if type(transform) is HuggingFaceTransform:
        return name_of(transform.processor), transform.settings
    return type(transform)

"""A config's `dataset` or `eval_dataset`, which is one section or a list of them."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from mmdata.config.component_names import resolve
from mmdata.config.components import (
    COMPONENT,
    check_complete,
    check_components,
    check_names,
    instantiate,
    is_near_miss,
)
from mmdata.errors import DataError
from mmdata.options import signature_of

Sections = dict[str, Any] | list[dict[str, Any]]

_WEIGHT = "weight"


@dataclass(frozen=True)
class DatasetPart:
    """One dataset of a config.

    Attributes:
        name: Its key in the config, such as "dataset" or "dataset.1".
        section: The component and its arguments. A list item's weight is not among them.
    """

    name: str
    section: dict[str, Any]
    is_listed: bool = False
    weight: Any = None

    @property
    def takes_transform(self) -> bool:
        """Whether the component has a first argument that the section leaves open."""
        from mmdata.store.reading.dataset import PreparedDataset

        component = resolve(self.section[COMPONENT])
        if component is PreparedDataset:
            return False
        # Ours always do, so a section that names another tokenizer for one is refused.
        if str(getattr(component, "__module__", "")).startswith("mmdata.builders."):
            return True
        first = next(iter(signature_of(component).parameters.values()), None)
        if first is None or first.kind in (Parameter.KEYWORD_ONLY, Parameter.VAR_KEYWORD):
            return False
        return first.kind is not Parameter.POSITIONAL_OR_KEYWORD or first.name not in self.section

    @property
    def call(self) -> dict[str, Any]:
        """The section as its component takes it. A store takes no `packed`, and is packed later."""
        if opens_store(self.section) and isinstance(self.section.get("packed"), bool):
            return {key: value for key, value in self.section.items() if key != "packed"}
        return self.section

    def build(self, transform: Any) -> Any:
        """Build the samples, without packing them."""
        from mmdata.config.packs import unpacked

        return instantiate(unpacked(self.call), *[transform] * self.takes_transform)

    def naming_errors(self) -> AbstractContextManager[object]:
        """Within the block, an error says which item of a list it is about."""
        from mmdata.datasets.named import in_dataset

        return in_dataset(self.name if self.is_listed else None)


def opens_store(section: dict[str, Any]) -> bool:
    """Whether the section's component is `PreparedDataset`. Nothing is imported to tell."""
    name = section.get(COMPONENT)
    return isinstance(name, str) and name.startswith("mmdata.") and name.endswith(".PreparedDataset")


def dataset_parts(sections: Sections | None, key: str = "dataset") -> list[DatasetPart]:
    """Split the value of the config's `key` into its datasets."""
    if not isinstance(sections, list):
        return [] if sections is None else [DatasetPart(key, sections)]
    return [
        DatasetPart(f"{key}.{at}", {k: v for k, v in item.items() if k != _WEIGHT}, True, item.get(_WEIGHT))
        for at, item in enumerate(sections)
    ]


def listed_sections(sections: Any) -> list[Any]:
    """Return one section or several as a list, without the weights that would mix them for training."""
    if not isinstance(sections, list):
        return [sections]
    return [
        {key: value for key, value in each.items() if key != _WEIGHT} if isinstance(each, dict) else each
        for each in sections
    ]


def check_outline(sections: Sections | None, key: str) -> None:
    """Refuse what is wrong whatever the components take. None of them is imported."""
    if sections == []:
        raise DataError(f"{key} is an empty list")
    for part in dataset_parts(sections, key):
        for name in part.section if part.is_listed else ():
            if is_near_miss(name, [_WEIGHT], 0.9):
                raise DataError(f"unknown config key {f'{part.name}.{name}'!r}. Did you mean {_WEIGHT!r}?")
        check_names(part.call, part.name)
        if COMPONENT not in part.section:
            raise DataError(f"{part.name} needs a {COMPONENT}, such as mmdata.multimodal_instruct_dataset")


def check_parts(sections: Sections | None, key: str) -> None:
    """Refuse an unknown component, key or type, or a missing argument, without building anything."""
    for part in dataset_parts(sections, key):
        check_components(part.call, part.name)
        check_complete(part.call, part.name, *["the transform"] * part.takes_transform)


def check_weights(parts: Sequence[DatasetPart]) -> None:
    weighted = [part for part in parts if part.weight is not None]
    for part in parts if weighted else ():
        if part.weight is None:
            raise DataError(f"{weighted[0].name} has a weight, and {part.name} has none: give one to each")
        if type(part.weight) not in (int, float) or not 0 < part.weight < math.inf:
            raise DataError(f"{part.name}.weight must be a number above 0, not {part.weight!r:.80}")

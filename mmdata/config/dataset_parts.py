"""A config's `dataset` or `eval_dataset`, which is one section or a list of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from torch.utils.data import ChainDataset, IterableDataset

from mmdata.config.component_names import resolve
from mmdata.config.components import COMPONENT, check_complete, check_components, instantiate, is_near_miss
from mmdata.config.packs import unpacked
from mmdata.datasets.concat import ConcatDataset
from mmdata.datasets.mixed import MixedDataset
from mmdata.datasets.named import NamedDataset, in_dataset
from mmdata.errors import DataError
from mmdata.options import signature_of
from mmdata.store.reading.dataset import PreparedDataset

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
        return instantiate(unpacked(self.call), *[transform] * self.takes_transform)

    def naming_errors(self) -> in_dataset:
        """Within the block, an error says which item of a list it is about."""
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


def join_parts(parts: Sequence[DatasetPart], datasets: Sequence[Any]) -> Any:
    """Make one dataset of those of the parts: mixed if they have weights, and else one after another."""
    if not parts[0].is_listed:
        return datasets[0]
    if any(isinstance(dataset, IterableDataset) for dataset in datasets):
        # It only holds them. They are joined or mixed once each stream is in its store.
        return ChainDataset(datasets)
    named = [NamedDataset(dataset, part.name) for part, dataset in zip(parts, datasets, strict=True)]
    if parts[0].weight is None:
        return ConcatDataset(named)
    return MixedDataset(named, [part.weight for part in parts])


def check_parts(sections: Sections | None, key: str) -> None:
    """Refuse an unknown component, key or type, or a missing argument, without building anything."""
    if sections == []:
        raise DataError(f"{key} is an empty list")
    for part in dataset_parts(sections, key):
        for name in part.section if part.is_listed else ():
            if is_near_miss(name, [_WEIGHT], 0.9):
                raise DataError(f"unknown config key {f'{part.name}.{name}'!r}. Did you mean {_WEIGHT!r}?")
        check_components(part.call, part.name)
        if COMPONENT not in part.section:
            raise DataError(f"{part.name} needs a {COMPONENT}, such as mmdata.multimodal_instruct_dataset")
        check_complete(part.call, part.name, *["the transform"] * part.takes_transform)


def check_weights(parts: Sequence[DatasetPart]) -> None:
    weighted = [part for part in parts if part.weight is not None]
    for part in parts if weighted else ():
        if part.weight is None:
            raise DataError(f"{weighted[0].name} has a weight, and {part.name} has none: give one to each")
        if type(part.weight) not in (int, float) or not 0 < part.weight < math.inf:
            raise DataError(f"{part.name}.weight must be a number above 0, not {part.weight!r:.80}")

"""A run's record of its transforms and system prompt, so that it can answer without its data."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmdata.config.components import COMPONENT, nested_sections
from mmdata.config.config import DEFAULT_TRANSFORM, Config
from mmdata.config.dataset_parts import dataset_parts
from mmdata.config.live import holds_unsaved, recorded
from mmdata.datasets.sft import MessageDataset, source_datasets
from mmdata.datasets.wrappers import children_of
from mmdata.errors import StoreError
from mmdata.runs.trust import MESH_TRANSFORMS
from mmdata.store.building.provenance import recorded_sources, system_prompt_of
from mmdata.store.reading.dataset import PreparedDataset
from mmdata.transforms.meshes.as_config import as_config
from mmdata.transforms.tokens.huggingface import HuggingFaceTransform

_PROCESSOR_ARGUMENTS = (COMPONENT, "model", "processor_kwargs")


@dataclass(frozen=True)
class Preprocessing:
    """The recorded transforms. `transform` is a component, or a saved HuggingFaceTransform's arguments."""

    transform: dict[str, Any]
    system_prompt: str | None
    mesh_transform: dict[str, Any] | None
    mesh_transform_known: bool


def save_preprocessing(config: Config, transform: Any, dataset: Any, folder: Path) -> Preprocessing:
    """Save the processor and describe the transforms."""
    # They are read from the dataset if possible, since a builder may add what its config does not show.
    arguments = config.transform
    if config.transform_component[COMPONENT] == DEFAULT_TRANSFORM:
        assert isinstance(transform, HuggingFaceTransform)
        transform.processor.save_pretrained(folder)
        arguments = {key: value for key, value in arguments.items() if key not in _PROCESSOR_ARGUMENTS}
    parts = dataset_parts(config.dataset)
    datasets = children_of(dataset) if parts[0].is_listed else [dataset]
    pairs = [(part.section, source_datasets(each)) for part, each in zip(parts, datasets, strict=True)]
    prompts = {prompt for pair in pairs for prompt in _system_prompts(*pair)}
    described = [each for pair in pairs for each in _mesh_transforms(*pair)]
    is_known = all(each is not None and each == described[0] for each in described)
    return Preprocessing(
        transform=arguments,
        system_prompt=prompts.pop() if len(prompts) == 1 else None,
        mesh_transform=described[0] if described and is_known else None,
        mesh_transform_known=is_known,
    )


def _system_prompts(section: dict[str, Any], sources: list[Any]) -> list[str | None]:
    if not all(isinstance(source, MessageDataset | PreparedDataset) for source in sources):
        return [section.get("new_system_prompt")]
    stored = [
        made for each in sources if isinstance(each, PreparedDataset) for made in recorded_sources(each)
    ]
    built = [system_prompt_of(each) for each in sources if isinstance(each, MessageDataset)]
    return built + [made.system_prompt for made in stored]


def _mesh_transforms(section: dict[str, Any], sources: list[Any]) -> list[dict[str, Any] | None]:
    """Describe the mesh transforms of one section's datasets, with None for each that cannot be named."""
    configured = recorded(section.get("mesh_transform"))
    named = configured if isinstance(configured, dict) and not holds_unsaved(configured) else None
    stores = [each for each in sources if isinstance(each, PreparedDataset)]
    stored = [described for store in stores for described in _stored_mesh_transforms(store, named)]
    if all(isinstance(source, MessageDataset | PreparedDataset) for source in sources):
        steps = [each.mesh_transform for each in sources if isinstance(each, MessageDataset)]
        return stored + [as_config(each) or named for each in steps if each]
    if configured is not None:
        return [named]
    return stored + ([] if str(section[COMPONENT]).startswith("mmdata.") else [None])


def _stored_mesh_transforms(
    store: PreparedDataset, named: dict[str, Any] | None
) -> Iterator[dict[str, Any] | None]:
    """Describe a store's mesh transforms. `named`, the config's, stands in for one it could not record."""
    for source in recorded_sources(store):
        if source.mesh_transform is not None:
            described = json.loads(source.mesh_transform)
            # A store may come from anyone, and `train` builds what a run records.
            names = {each.get(COMPONENT) for _, each in nested_sections(described, "")}
            if not names <= {None, *MESH_TRANSFORMS}:
                raise StoreError("its mesh transform is none of this mmdata's", file=str(store.path))
            yield described
        elif not source.mesh_transform_known and (source.transform or store.sizes["mesh_points"].any()):
            yield named


def shared_mesh_transform(dataset: Any) -> Any:
    """Return the one mesh transform of the dataset's parts, or None if they have none or several."""
    parts = [each for each in source_datasets(dataset) if isinstance(each, MessageDataset | PreparedDataset)]
    found = [each.mesh_transform for each in parts if each.mesh_transform]
    # What a store applied before it was written shows only in its record, which the run has read.
    stores = [each for each in parts if isinstance(each, PreparedDataset) and not each.mesh_transform]
    if not found or not callable(found[0]):
        return None
    if any(any(_stored_mesh_transforms(each, None)) for each in stores):
        return None
    return found[0] if all(each == found[0] for each in found) else None


def lacks_mesh_transform(dataset: Any) -> bool:
    return all(
        isinstance(part, MessageDataset) and part.mesh_transform is None for part in source_datasets(dataset)
    )

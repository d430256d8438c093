"""A run's record of its transforms and system prompt, so that it can answer without its data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmdata.config.components import COMPONENT
from mmdata.config.config import DEFAULT_TRANSFORM, Config
from mmdata.config.dataset_parts import dataset_parts
from mmdata.config.live import holds_unsaved, recorded
from mmdata.datasets.sft import MessageDataset, source_datasets
from mmdata.datasets.wrappers import children_of
from mmdata.evaluation.held_out import untransformed
from mmdata.store.reading.dataset import PreparedDataset
from mmdata.transforms.meshes.as_config import as_config
from mmdata.transforms.tokens.huggingface import HuggingFaceTransform

_PROBED_ROWS = 16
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
    if all(isinstance(source, MessageDataset) for source in sources):
        return list(map(_system_prompt, sources))
    return [section.get("new_system_prompt")]


def _mesh_transforms(section: dict[str, Any], sources: list[Any]) -> list[dict[str, Any] | None]:
    """Describe the mesh transforms of one section's datasets, with None for each that cannot be named."""
    configured = recorded(section.get("mesh_transform"))
    named = configured if isinstance(configured, dict) and not holds_unsaved(configured) else None
    if all(isinstance(source, MessageDataset) for source in sources):
        return [as_config(each.mesh_transform) or named for each in sources if each.mesh_transform]
    if configured is not None:
        return [named]
    # A store does not record the steps that ran before it was written.
    if any(isinstance(each, PreparedDataset) and each.sizes["mesh_points"].any() for each in sources):
        return [None]
    return [] if str(section[COMPONENT]).startswith("mmdata.") else [None]


def shared_mesh_transform(dataset: Any) -> Any:
    """Return the one mesh transform of the dataset's parts, or None if they have none or several."""
    parts = source_datasets(dataset)
    found = [
        each.mesh_transform for each in parts if isinstance(each, MessageDataset) and each.mesh_transform
    ]
    return found[0] if found and all(each == found[0] for each in found) else None


def lacks_mesh_transform(dataset: Any) -> bool:
    return all(
        isinstance(part, MessageDataset) and part.mesh_transform is None for part in source_datasets(dataset)
    )


def _system_prompt(dataset: MessageDataset) -> str | None:
    """Return the system message that rows from all over the dataset share, if they do."""
    if (given := getattr(dataset.message_transform, "new_system_prompt", None)) is not None:
        return str(given)
    prompts = set()
    for index in np.linspace(0, len(dataset) - 1, min(len(dataset), _PROBED_ROWS), dtype=int).tolist():
        messages = untransformed(dataset, index).get("messages")
        if not messages or messages[0].role != "system":
            return None
        prompts.add(messages[0].text_content)
    return prompts.pop() if len(prompts) == 1 else None

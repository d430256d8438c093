"""A run's record of its transforms and system prompt, so that it can answer without its data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmdata.config.components import COMPONENT
from mmdata.config.config import DEFAULT_TRANSFORM, Config
from mmdata.datasets.sft import SFTDataset
from mmdata.datasets.wrappers import held_by, leaves
from mmdata.evaluation.held_out import untransformed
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
    configured = config.dataset.get("mesh_transform")
    parts = _sources(dataset)
    if not all(isinstance(part, SFTDataset) for part in parts):
        is_known = configured is not None or config.dataset[COMPONENT].startswith("mmdata.")
        return Preprocessing(arguments, config.dataset.get("new_system_prompt"), configured, is_known)
    prompts = {_system_prompt(part) for part in parts}
    described = [as_config(part.mesh_transform) or configured for part in parts if part.mesh_transform]
    is_known = all(each is not None and each == described[0] for each in described)
    return Preprocessing(
        transform=arguments,
        system_prompt=prompts.pop() if len(prompts) == 1 else None,
        mesh_transform=described[0] if described and is_known else None,
        mesh_transform_known=is_known,
    )


def lacks_mesh_transform(dataset: Any) -> bool:
    return all(isinstance(part, SFTDataset) and part.mesh_transform is None for part in _sources(dataset))


def _sources(dataset: Any) -> list[Any]:
    # What an SFTDataset holds, such as a table to look things up in, gives no samples.
    return leaves(dataset, lambda each: () if isinstance(each, SFTDataset) else held_by(each))


def _system_prompt(dataset: SFTDataset) -> str | None:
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

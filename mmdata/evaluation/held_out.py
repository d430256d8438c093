"""Held-out conversations whose images and meshes can be swapped for those of other rows."""

import copy
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
import xxhash
from PIL.Image import Image

from mmdata.batching.mesh_batch import collate_meshes
from mmdata.batching.mesh_inputs import MeshInputs
from mmdata.config.requirements import last_answer
from mmdata.datasets.pipeline import HasPipeline
from mmdata.datasets.preference import PreferenceDataset
from mmdata.datasets.sample import RandomKey
from mmdata.datasets.sft import MessageDataset, SFTDataset
from mmdata.datasets.stages import ImageStage, MeshStage
from mmdata.datasets.wrappers import held_by, walk
from mmdata.errors import DataError
from mmdata.mesh.any_mesh import parts_of
from mmdata.mesh.fingerprint import full_hash
from mmdata.mesh.tensors.named_fields import matches_any, named_leaves
from mmdata.messages.message import Message, MessagePart, validate_messages
from mmdata.store.format.mesh_leaves import leaves_of
from mmdata.transforms.images.generators import seeded_generators
from mmdata.transforms.meshes.compose import without_augmentation
from mmdata.transforms.meshes.in_messages import transformed_parts
from mmdata.transforms.messages.chosen_rejected import SIDES
from mmdata.transforms.messages.input_output import InputOutputToMessages

# A mesh that is sampled at random may be huge, so only this many rows of each tensor are hashed.
_PROBED_ROWS = 4096
# The first rows are read twice, to see whether a user's message transform augments them.
_ROWS_READ_TWICE = 8


@dataclass
class MediaItem:
    """An image or mesh of a row. `parts` is what the model gets, such as the views of a mesh."""

    source: MessagePart
    parts: list[MessagePart]
    is_random: bool

    def digests(self, mesh_inputs: MeshInputs) -> list[int]:
        """Return hashes of the item. Two items count as the same if they share any hash."""
        # Two random samples of one mesh have different parts, so the mesh itself is hashed too.
        seen = hash(tuple(_digest(part, mesh_inputs) for part in self.parts))
        return [seen, _sampled_mesh_hash(self.source["content"], mesh_inputs)] if self.is_random else [seen]


class HeldOutRow:
    """A conversation up to its last answer. `media` lists the images and meshes of the prompt.

    `side` says which conversation of a preference pair it is.
    """

    def __init__(self, dataset: Any, index: int, side: str = "chosen") -> None:
        self._conversation, mesh_stage, key = _untransformed_row(dataset, index, side)
        messages = self._conversation["messages"]
        self._messages: list[Message] = messages[: last_answer(messages) + 1]
        self._parts = transformed_parts(self._messages, mesh_stage.apply, key)
        self._places = [
            (turn, at)
            for turn, message in enumerate(self._messages)
            for at, part in enumerate(message.content)
            if part["type"] != "text" and message.role != "assistant"
        ]
        self.media = []
        for turn, at in self._places:
            source = self._messages[turn].content[at]
            varies = source["type"] == "mesh" and bool(mesh_stage.random)
            self.media.append(MediaItem(source, self._parts[turn][at], varies))

    def conversation(self, replacements: Mapping[int, MediaItem]) -> dict[str, Any]:
        """Return the model transform's input, with `replacements` at those positions of `media`."""
        replaced = {self._places[position]: item.parts for position, item in replacements.items()}
        messages = [copy.copy(message) for message in self._messages]
        for turn, message in enumerate(messages):
            groups = [replaced.get((turn, at), parts) for at, parts in enumerate(self._parts[turn])]
            message.content = [part for parts in groups for part in parts]
        return {**self._conversation, "messages": messages}

    def question_and_answer(self) -> tuple[str, str]:
        """Return the last question and its answer, which is several messages if it leads to a tool call."""
        last = max(at for at, message in enumerate(self._messages) if message.role != "assistant")
        answer = self.conversation({})["messages"][last + 1 :]
        return self._messages[last].text_content, "".join(message.text_content for message in answer)


def _untransformed(dataset: MessageDataset, index: int, side: str) -> dict[str, Any]:
    """Return the conversation, or one `side` of a pair, before its mesh and image transforms.

    After those, a rendered view of a mesh could not be told from an image.
    """
    if isinstance(dataset, SFTDataset):
        pipeline = replace(dataset.pipeline, meshes=MeshStage(None), images=ImageStage(None))
        return dataset.with_pipeline(pipeline).conversation(index)
    with dataset.reading(index) as row:
        return dataset.pipeline.read(row)[SIDES.index(side)]


def unaugmented(stage: MeshStage) -> MeshStage:
    """Return the stage without the steps that run only in training."""
    return replace(stage, transform=without_augmentation(stage.transform))


def references_of(dataset: Any, index: int) -> list[str]:
    """Return a row's reference answers, if it has any. They are not part of its sample."""
    if isinstance(dataset, SFTDataset) and isinstance(dataset.message_transform, InputOutputToMessages):
        with dataset.reading(index) as row:
            return list(dataset.message_transform.references(row))
    return []


def _untransformed_row(dataset: Any, index: int, side: str) -> tuple[dict[str, Any], MeshStage, RandomKey]:
    if not isinstance(dataset, SFTDataset | PreferenceDataset):
        _refuse_hidden_image_transform(dataset)
        with seeded_generators(key := RandomKey(0, 0, index)):
            validate_messages(messages := list(dataset.messages(index)))
        return {"messages": messages}, MeshStage(None), key
    # Always epoch 0's key, so that scores are comparable. A message transform may be random.
    with seeded_generators(key := dataset.random_key(index)._replace(epoch=0)):
        conversation = _untransformed(dataset, index, side)
    if "messages" not in conversation:
        raise DataError("the message transform gave no 'messages'")
    if index < _ROWS_READ_TWICE and dataset.pipeline.messages.random is not False:
        _warn_if_augmented(dataset, index, side, conversation, key)
    return conversation, unaugmented(dataset.pipeline.meshes), key


def _refuse_hidden_image_transform(dataset: Any) -> None:
    if any(isinstance(each, HasPipeline) and each.pipeline.images.random for each in walk(dataset, held_by)):
        raise DataError(
            f"held-out rows are not augmented, but an image_transform inside a {type(dataset).__name__} "
            "cannot be left out: build eval_dataset without it"
        )


def _warn_if_augmented(
    dataset: Any, index: int, side: str, conversation: dict[str, Any], key: RandomKey
) -> None:
    if not (digests := _image_digests(conversation)):
        return
    with seeded_generators(key._replace(epoch=1)):
        again = _untransformed(dataset, index, side)
    if _image_digests(again) != digests:
        warnings.warn(
            "the message transform changes the held-out images at random, so they are scored augmented. "
            "Move that step to image_transform, which an evaluation leaves out",
            stacklevel=1,
        )


def _image_digests(conversation: dict[str, Any]) -> list[int]:
    parts = (part for message in conversation.get("messages", ()) for part in message.content)
    return [_digest(part, MeshInputs()) for part in parts if isinstance(part["content"], Image)]


def _digest(part: MessagePart, mesh_inputs: MeshInputs) -> int:
    content = part["content"]
    if part["type"] == "mesh":
        return full_hash(collate_meshes([[content]], mesh_inputs).values())
    if part["type"] == "text":
        return xxhash.xxh3_64_intdigest(content.encode())
    return hash((content.size, xxhash.xxh3_64_intdigest(content.convert("RGB").tobytes())))


def _sampled_mesh_hash(mesh: Any, mesh_inputs: MeshInputs) -> int:
    leaves = [leaf for part in parts_of(mesh) for _, leaf in leaves_of(part)]
    # A domain's own values are in none of its parts. They tell two domains apart if the encoder reads them.
    own = named_leaves(mesh.global_data, "global_data")
    leaves += [field.value for field in own if matches_any(field.name, mesh_inputs.globals)]
    tensors = [torch.atleast_1d(leaf) for leaf in leaves if torch.is_tensor(leaf)]
    return full_hash(tensor[:: len(tensor) // _PROBED_ROWS + 1] for tensor in tensors)

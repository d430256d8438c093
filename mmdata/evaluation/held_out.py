"""Held-out conversations whose images and meshes can be swapped for those of other rows."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import xxhash

from mmdata.batching.mesh_batch import collate_meshes
from mmdata.config.requirements import last_answer
from mmdata.datasets.sample import RandomKey
from mmdata.datasets.sft import SFTDataset
from mmdata.datasets.stages import MeshStage
from mmdata.errors import DataError
from mmdata.mesh.any_mesh import parts_of
from mmdata.mesh.fingerprint import full_hash
from mmdata.messages.message import Message, MessagePart, validate_messages
from mmdata.store.format.mesh_leaves import leaves_of
from mmdata.transforms.meshes.in_messages import transformed_parts

# A mesh that is sampled at random may be huge, so this many of its rows stand for it.
_PROBED_ROWS = 4096


@dataclass
class MediaItem:
    """An image or mesh of a row. `parts` is what the model gets: of a mesh, that may be views or text."""

    source: MessagePart
    parts: list[MessagePart]
    is_random: bool

    def digests(self, mesh_fields: Sequence[str]) -> list[int]:
        """Return hashes, any one of which marks two media as the same."""
        # Two random samples of one mesh differ in their parts alone, so the source is hashed too.
        seen = hash(tuple(_digest(part, mesh_fields) for part in self.parts))
        return [seen, _sampled_mesh_hash(self.source["content"])] if self.is_random else [seen]


class HeldOutRow:
    """A conversation up to its last answer. `media` are those of the turns that the model does not write."""

    def __init__(self, dataset: Any, index: int) -> None:
        self._conversation, mesh_stage, key = _untransformed_row(dataset, index)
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


def untransformed(dataset: SFTDataset, index: int) -> dict[str, Any]:
    """Return the conversation before its mesh transform, after which a view is just one more image."""
    return dataset.with_pipeline(replace(dataset.pipeline, meshes=MeshStage(None))).conversation(index)


def _untransformed_row(dataset: Any, index: int) -> tuple[dict[str, Any], MeshStage, RandomKey]:
    if not isinstance(dataset, SFTDataset):
        validate_messages(messages := list(dataset.messages(index)))
        return {"messages": messages}, MeshStage(None), RandomKey(0, 0, index)
    if "messages" not in (conversation := untransformed(dataset, index)):
        raise DataError("the message transform gave no 'messages'")
    # Always the first epoch's random key, so that scores compare.
    return conversation, dataset.pipeline.meshes, dataset.random_key(index)._replace(epoch=0)


def _digest(part: MessagePart, mesh_fields: Sequence[str]) -> int:
    content = part["content"]
    if part["type"] == "mesh":
        return full_hash(collate_meshes([[content]], mesh_fields).values())
    if part["type"] == "text":
        return xxhash.xxh3_64_intdigest(content.encode())
    return hash((content.size, xxhash.xxh3_64_intdigest(content.convert("RGB").tobytes())))


def _sampled_mesh_hash(mesh: Any) -> int:
    leaves = (leaf for part in parts_of(mesh) for _, leaf in leaves_of(part))
    tensors = [torch.atleast_1d(leaf) for leaf in leaves if torch.is_tensor(leaf)]
    return full_hash(tensor[:: len(tensor) // _PROBED_ROWS + 1] for tensor in tensors)

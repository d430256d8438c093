"""A mesh transform, applied to each mesh of a conversation."""

import copy
import itertools
from collections.abc import Sequence

from mmdata.messages.message import Message, MessagePart
from mmdata.transforms.meshes.compose import MeshTransform, apply_transform


def transform_meshes(
    messages: Sequence[Message], transform: MeshTransform | None, key: tuple[int, ...]
) -> list[Message]:
    """Copies of the messages, with each mesh replaced by the mesh, text or images that it turns into."""
    if transform is None:
        return list(messages)
    copies = [copy.copy(message) for message in messages]
    for message, groups in zip(copies, transformed_parts(messages, transform, key), strict=True):
        message.content = [part for parts in groups for part in parts]
    return copies


def transformed_parts(
    messages: Sequence[Message], transform: MeshTransform | None, key: tuple[int, ...]
) -> list[list[list[MessagePart]]]:
    """For each part of each message, the parts that it turns into."""
    positions = itertools.count()

    def transformed(part: MessagePart) -> list[MessagePart]:
        if transform is None or part["type"] != "mesh":
            return [part]
        result = apply_transform(transform, part["content"], (*key, next(positions)))
        if isinstance(result, list):
            return [{"type": "image", "content": image} for image in result]
        return [
            {"type": "text", "content": result} if isinstance(result, str) else {**part, "content": result}
        ]

    return [[transformed(part) for part in message.content] for message in messages]

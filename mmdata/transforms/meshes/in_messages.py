"""Applying a mesh transform to each mesh of a conversation."""

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from mmdata.mesh.domain import AnyMesh
from mmdata.messages.message import Message, MessagePart

# Takes a mesh and its random key, and gives a mesh, a text or a list of images.
KeyedTransform = Callable[[AnyMesh, tuple[int, ...]], Any]


def replace_meshes(messages: Sequence[Message], apply: KeyedTransform, key: tuple[int, ...]) -> list[Message]:
    """Copy the messages, with each mesh replaced by the mesh, text or images that it turns into."""
    copies = [copy.copy(message) for message in messages]
    for message, groups in zip(copies, transformed_parts(messages, apply, key), strict=True):
        message.content = [part for parts in groups for part in parts]
    return copies


def transformed_parts(
    messages: Sequence[Message], apply: KeyedTransform, key: tuple[int, ...]
) -> list[list[list[MessagePart]]]:
    """For each part of each message, the parts that it turns into. A mesh's key ends with its position."""
    positions = itertools.count()

    def transformed(part: MessagePart) -> list[MessagePart]:
        if part["type"] != "mesh":
            return [dict(part)]
        result = apply(part["content"], (*key, next(positions)))
        if isinstance(result, list):
            return [{"type": "image", "content": image} for image in result]
        return [
            {"type": "text", "content": result} if isinstance(result, str) else {**part, "content": result}
        ]

    return [[transformed(part) for part in message.content] for message in messages]

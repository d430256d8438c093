"""A mesh transform, applied to each mesh of a conversation."""

from collections.abc import Sequence

from mmdata.messages.message import Message, map_meshes
from mmdata.transforms.compose import MeshTransform, apply_transform


def transform_meshes(
    messages: Sequence[Message], transform: MeshTransform | None, key: tuple[int, ...]
) -> list[Message]:
    if transform is None:
        return list(messages)
    return map_meshes(messages, lambda mesh, position: apply_transform(transform, mesh, (*key, position)))

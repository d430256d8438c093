"""Rows to samples for supervised fine-tuning."""

from collections.abc import Mapping
from typing import Any

from mmdata.datasets.packing import refuse_packing
from mmdata.datasets.row_dataset import RandomKey, RowDataset
from mmdata.datasets.sample import Sample, finish_sample
from mmdata.messages.message import Message, meshes_of, validate_messages
from mmdata.transforms.meshes.compose import MeshTransform
from mmdata.transforms.meshes.in_messages import transform_meshes
from mmdata.transforms.protocols import (
    ModelTransform,
    RowTransform,
    apply_model_transform,
    check_model_transform,
)


class MessageDataset(RowDataset):
    """Rows that become samples by way of messages."""

    def __init__(
        self,
        *,
        source: Any,
        message_transform: RowTransform,
        model_transform: ModelTransform,
        mesh_transform: MeshTransform | None = None,
        packed: bool = False,
        **options: Any,
    ) -> None:
        refuse_packing(packed)
        check_model_transform(model_transform)
        self.message_transform = message_transform
        self.model_transform = model_transform
        self.mesh_transform = mesh_transform
        super().__init__(source=source, **options)

    def _check_columns(self, columns: list[str]) -> None:
        if check_columns := getattr(self.message_transform, "check_columns", None):
            check_columns(columns)

    def _tokenize(self, conversation: dict[str, Any]) -> Sample:
        # Taken first, because a model transform may consume the messages.
        meshes = meshes_of(conversation.get("messages", ()))
        return finish_sample(apply_model_transform(self.model_transform, conversation), meshes)


class SFTDataset(MessageDataset):
    """Samples for supervised fine-tuning: row, message transform, mesh transform, model transform.

    `message_transform` turns a row into `{"messages": [Message, ...]}`. The other arguments are those of
    `multimodal_instruct_dataset`.
    """

    def messages(self, index: int) -> list[Message]:
        """The conversation that the model transform is given for this sample."""
        return list(self.conversation(index)["messages"])

    def conversation(self, index: int) -> dict[str, Any]:
        """All that the model transform is given: the "messages", and others such as the row's "tools"."""
        return dict(self._with_row(index, self._conversation))

    def _sample(self, row: dict[str, Any], key: RandomKey) -> Sample:
        return self._tokenize(self._conversation(row, key))

    def _conversation(self, row: dict[str, Any], key: RandomKey) -> dict[str, Any]:
        if not isinstance(output := self.message_transform(row), Mapping):
            kind = type(output).__name__
            raise TypeError(f"the message transform must return a dict with 'messages', but gave a {kind}")
        conversation = dict(output)
        if "messages" in conversation:
            validate_messages(conversation["messages"])
            conversation["messages"] = transform_meshes(conversation["messages"], self.mesh_transform, key)
        return conversation

"""Rows to samples for supervised fine-tuning."""

from typing import Any, ClassVar

from mmdata.datasets.pipeline import Pipeline
from mmdata.datasets.row_dataset import RowDataset
from mmdata.datasets.stages import ImageStage, MeshStage, MessageStage, TokenStage
from mmdata.messages.message import Message
from mmdata.options import passes_options_to
from mmdata.transforms.images.apply import ImageTransform
from mmdata.transforms.meshes.compose import MeshTransform
from mmdata.transforms.protocols import ModelTransform, RowTransform, check_model_transform


class MessageDataset(RowDataset):
    """Rows that become samples by way of messages.

    Args:
        mesh_transform: Applied to each mesh. See `mmdata.transforms`.
        image_transform: Augments each image: any callable from a PIL image to an image, such as one of
            torchvision's. Its draws depend only on the seed, epoch and row. Evaluation leaves it out.
    """

    _message_stage: ClassVar[type[MessageStage]] = MessageStage

    @passes_options_to(RowDataset)
    def __init__(
        self,
        *,
        source: Any,
        message_transform: RowTransform,
        model_transform: ModelTransform,
        mesh_transform: MeshTransform | None = None,
        image_transform: ImageTransform | None = None,
        **options: Any,
    ) -> None:
        check_model_transform(model_transform)
        stages = (
            self._message_stage(message_transform),
            MeshStage(mesh_transform),
            ImageStage(image_transform),
            TokenStage(model_transform),
        )
        super().__init__(Pipeline(*stages), source=source, **options)


class SFTDataset(MessageDataset):
    """Samples for supervised fine-tuning: row, message transform, mesh and image transforms, model transform.

    `message_transform` turns a row into `{"messages": [Message, ...]}`. The other arguments are those of
    `multimodal_instruct_dataset`.
    """

    def messages(self, index: int) -> list[Message]:
        """The conversation that the model transform is given for this sample."""
        return list(self.conversation(index)["messages"])

    def conversation(self, index: int) -> dict[str, Any]:
        """All that the model transform is given: the "messages", and others such as the row's "tools"."""
        key = self.random_key(index)
        with self._rows.reading(key.row) as row:
            return self.pipeline.conversations(row, key)[0]

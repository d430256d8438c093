"""Rows to samples for supervised fine-tuning."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar

from mmdata.datasets.pipeline import Pipeline
from mmdata.datasets.row_dataset import RowDataset
from mmdata.datasets.stages import ImageStage, MeshStage, MessageStage, PromptStage, TokenStage
from mmdata.datasets.wrappers import held_by, leaves
from mmdata.messages.message import Message
from mmdata.options import passes_options_to
from mmdata.transforms.images.apply import ImageTransform
from mmdata.transforms.meshes.compose import MeshTransform
from mmdata.transforms.protocols import ModelTransform, RowTransform, check_model_transform

# A builder may be the user's own, and then has no argument that could say this.
_reads_prompts = ContextVar("reads prompts", default=False)


@contextmanager
def reading_prompts() -> Iterator[None]:
    """Let the datasets that are made inside take rows without answers, and leave out any last answer."""
    token = _reads_prompts.set(True)
    try:
        yield
    finally:
        _reads_prompts.reset(token)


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
            (PromptStage if _reads_prompts.get() else self._message_stage)(message_transform),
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


def source_datasets(dataset: Any) -> list[Any]:
    """Return the datasets that make the samples, through any wrappers."""
    # What a MessageDataset holds, such as a table to look things up in, gives no samples.
    return leaves(dataset, lambda each: () if isinstance(each, MessageDataset) else held_by(each))

"""The stages from a row to its sample, as one immutable value."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from mmdata.datasets.epoch import HasEpoch
from mmdata.datasets.sample import RandomKey, Sample
from mmdata.datasets.stages import Conversation, ImageStage, MeshStage, MessageStage, TokenStage
from mmdata.datasets.wrappers import map_leaves
from mmdata.io.media import MediaLoader, read_with


@dataclass(frozen=True)
class Pipeline:
    """For another loader or another stage, make a new pipeline with `dataclasses.replace`."""

    messages: MessageStage
    meshes: MeshStage
    images: ImageStage
    tokens: TokenStage
    loader: MediaLoader = field(default_factory=MediaLoader)

    @property
    def stages(self) -> tuple[MessageStage, MeshStage, ImageStage, TokenStage]:
        return self.messages, self.meshes, self.images, self.tokens

    def __call__(self, row: dict[str, Any], key: RandomKey) -> Sample:
        return self.tokenize(self.conversations(row, key))

    def conversations(self, row: dict[str, Any], key: RandomKey) -> list[Conversation]:
        """Return what the model transform is given."""
        return self.transform_images(self.transform_meshes(self.read(row), key), key)

    def read(self, row: dict[str, Any]) -> list[Conversation]:
        return read_with(self.loader, self.messages, row)

    def transform_meshes(self, conversations: Sequence[Conversation], key: RandomKey) -> list[Conversation]:
        # One key for both sides of a pair, so that their answers are compared on the same random mesh.
        return [self.meshes(conversation, key) for conversation in conversations]

    def transform_images(self, conversations: Sequence[Conversation], key: RandomKey) -> list[Conversation]:
        return [self.images(conversation, key) for conversation in conversations]

    def tokenize(self, conversations: Sequence[Conversation]) -> Sample:
        return self.messages.join([self.tokens(conversation) for conversation in conversations])


def stage_attribute(stage: str, name: str, doc: str) -> Any:
    """A dataset's attribute that lives in a stage. Setting it gives the dataset a new pipeline."""

    def get(dataset: "HasPipeline") -> Any:
        return getattr(getattr(dataset.pipeline, stage), name)

    def set_(dataset: "HasPipeline", value: Any) -> None:
        changed = replace(getattr(dataset.pipeline, stage), **{name: value})
        dataset.pipeline = replace(dataset.pipeline, **{stage: changed})

    return property(get, set_, doc=doc)


class HasPipeline(HasEpoch):
    """A dataset that makes each sample by running its `pipeline` on a row."""

    # For a subclass that sets a transform before it calls the constructor.
    pipeline = Pipeline(MessageStage(None), MeshStage(None), ImageStage(None), TokenStage(None))

    message_transform = stage_attribute("messages", "transform", "Turns a row into messages.")
    mesh_transform = stage_attribute("meshes", "transform", "Applied to each mesh, unless it is None.")
    image_transform = stage_attribute("images", "transform", "Applied to each image, unless it is None.")
    model_transform = stage_attribute("tokens", "transform", "Turns messages into tokens.")

    def with_pipeline(self, pipeline: Pipeline) -> Self:
        """A dataset of the same rows and epoch, whose samples this pipeline makes."""
        dataset = copy.copy(self)
        dataset.pipeline = pipeline
        return dataset


def without_image_transform(dataset: Any) -> Any:
    """Return a dataset of the same rows whose images are not augmented, also inside wrappers."""

    def plain(leaf: Any) -> Any:
        is_augmented = isinstance(leaf, HasPipeline) and leaf.pipeline.images.random
        return leaf.with_pipeline(replace(leaf.pipeline, images=ImageStage(None))) if is_augmented else leaf

    return map_leaves(dataset, plain)

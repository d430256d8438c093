"""The stages from a row to its sample, as one immutable value."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from mmdata.datasets.epoch import HasEpoch
from mmdata.datasets.sample import RandomKey, Sample
from mmdata.datasets.stages import Conversation, MeshStage, MessageStage, TokenStage
from mmdata.io.media import MediaLoader, read_with


@dataclass(frozen=True)
class Pipeline:
    """For another loader or another stage, make a new pipeline with `dataclasses.replace`."""

    messages: MessageStage
    meshes: MeshStage
    tokens: TokenStage
    loader: MediaLoader = field(default_factory=MediaLoader)

    @property
    def stages(self) -> tuple[MessageStage, MeshStage, TokenStage]:
        return self.messages, self.meshes, self.tokens

    def __call__(self, row: dict[str, Any], key: RandomKey) -> Sample:
        return self.tokenize(self.transform_meshes(self.read(row), key))

    def read(self, row: dict[str, Any]) -> list[Conversation]:
        return read_with(self.loader, self.messages, row)

    def transform_meshes(self, conversations: Sequence[Conversation], key: RandomKey) -> list[Conversation]:
        # One key for both sides of a pair, so that their answers are compared on the same random mesh.
        return [self.meshes(conversation, key) for conversation in conversations]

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
    pipeline = Pipeline(MessageStage(None), MeshStage(None), TokenStage(None))

    message_transform = stage_attribute("messages", "transform", "Turns a row into messages.")
    mesh_transform = stage_attribute("meshes", "transform", "Applied to each mesh, unless it is None.")
    model_transform = stage_attribute("tokens", "transform", "Turns messages into tokens.")

    def with_pipeline(self, pipeline: Pipeline) -> Self:
        """A dataset of the same rows and epoch, whose samples this pipeline makes."""
        dataset = copy.copy(self)
        dataset.pipeline = pipeline
        return dataset

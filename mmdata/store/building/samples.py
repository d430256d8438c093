"""The pipeline that gives a row's sample as a store keeps it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from mmdata.datasets.pipeline import Pipeline
from mmdata.datasets.sample import RandomKey, Sample
from mmdata.datasets.stages import Conversation, ImageStage, MeshStage
from mmdata.errors import StoreError
from mmdata.io.lru_cache import LRUCache
from mmdata.mesh.domain import AnyMesh
from mmdata.mesh.mesh import Mesh
from mmdata.messages.message import Message
from mmdata.store.building.changes.watching import note_row, transforming
from mmdata.store.building.media.augmented_images import AugmentedImageBuilder
from mmdata.store.building.media.images import ImageBuilder, RowVision
from mmdata.store.building.media.meshes import PendingMesh, SplitMeshTransform
from mmdata.store.building.media.row_media import RowMedia
from mmdata.store.format.deferred import Deferred
from mmdata.store.format.mesh_leaves import MeshSnapshot
from mmdata.store.format.records import digest

_DECODED_BYTES = 128 << 20
_MAX_ROUNDS = 8


class RandomTokensError(StoreError):
    """A row's tokens or pixels depend on a random step that would run at read time."""


@dataclass(frozen=True, kw_only=True)
class StoringPipeline(Pipeline):
    """Builds at epoch 0, and puts a `Deferred` in place of pixels, huge meshes and random meshes."""

    mesh_transform: SplitMeshTransform | None
    image_builder: ImageBuilder | AugmentedImageBuilder | None
    # It is taken from the row numbers that are stored for read-time draws.
    row_offset: int = 0
    copies_meshes: bool = False
    decoded: LRUCache = field(default_factory=partial(LRUCache, _DECODED_BYTES))

    @transforming()
    def __call__(self, row: dict[str, Any], key: RandomKey) -> Sample:
        if not self.messages.is_ours:
            note_row(row)
        media, key = RowMedia(self.decoded, copies_meshes=self.copies_meshes), key._replace(epoch=0)
        pipeline = self._row_pipeline(media, key)
        conversations = pipeline.conversations(row, key)
        if self.messages.is_ours:  # Only now is it known which of the cells name media.
            note_row(row)
        if not any(map(_has_pending_mesh, conversations)):
            sample = pipeline.tokenize(conversations)
            return _with_deferred(sample, media.deferred) if media.has_references else sample
        tokenize = partial(_tokenize_trial, pipeline, conversations, key, self.row_offset)
        sample = tokenize(None)
        if self.tokens.reads_meshes is None and _depends_on_mesh(sample, tokenize, key.row):
            raise _random_tokens_error(
                "the model transform reads this row's mesh (if it does not, give it reads_meshes = False)"
            )
        return sample

    def _row_pipeline(self, media: RowMedia, key: RandomKey) -> Pipeline:
        meshes, images, tokens = self.meshes, self.images, self.tokens
        if self.mesh_transform is not None:
            meshes = _KeyedMeshStage(partial(self.mesh_transform, media))
        if (builder := self.image_builder) is not None:
            of_images = partial(builder.of_images, media=media)
            if isinstance(builder, AugmentedImageBuilder):
                # It runs the image transform itself, since it stores the images from before that.
                images, of_images = (
                    ImageStage(None),
                    partial(builder.of_images, media=media, key=key, row_offset=self.row_offset),
                )
            vision = RowVision(tokens.vision, of_images)
            tokens = replace(tokens, transform=tokens.transform.with_vision(vision))
        return Pipeline(self.messages, meshes, images, tokens, media)


class _KeyedMeshStage(MeshStage):
    """A mesh stage whose transform takes the mesh and its random key, and may give any value."""

    def apply(self, mesh: Any, key: tuple[int, ...]) -> Any:
        return self.transform(mesh, key)


def _has_pending_mesh(conversation: Conversation) -> bool:
    parts = (part for message in conversation.get("messages", ()) for part in message.content)
    return any(isinstance(part["content"], PendingMesh) for part in parts)


def _depends_on_mesh(sample: Sample, tokenize: Callable[[Mesh | None], Sample], row: int) -> bool:
    """Whether the sample changes if its meshes are one far point, which lies on either side by turns."""
    with_real, with_point = {digest(sample, "sample")}, set()
    # A transform that is itself random now and then gives the same for both within a few rounds.
    for _ in range(_MAX_ROUNDS):
        try:
            with_point.add(digest(tokenize(Mesh([[1e6 * (-1) ** row] * 3]))))
        except Exception:  # It wants a field or cells, and a user's code may raise anything for that.
            return True
        if with_real & with_point:
            return False
        with_real.add(digest(tokenize(None)))
    return True


def _tokenize_trial(
    pipeline: Pipeline,
    conversations: list[Conversation],
    key: RandomKey,
    row_offset: int,
    substitute: Mesh | None,
) -> Sample:
    """Run the random steps once, so that the model transform gets real meshes and bad ones are found now."""
    trials: list[tuple[MeshSnapshot, Deferred]] = []

    def trial(pending: PendingMesh, mesh_key: tuple[int, ...]) -> AnyMesh:
        result = pending.result(mesh_key) if substitute is None else substitute
        if not isinstance(result, AnyMesh):
            raise _random_tokens_error("the mesh transform turns this row's mesh into text or images")
        # A new object, since a step may give the same one for several meshes.
        result = copy.copy(result)
        trials.append((MeshSnapshot(result), pending.deferred(result, row_offset)))
        return result

    def deferred(mesh: AnyMesh) -> Deferred | None:
        return next((each for snapshot, each in trials if snapshot.matches(mesh)), None)

    conversations = replace(pipeline, meshes=_KeyedMeshStage(trial)).transform_meshes(conversations, key)
    sample: Sample = _with_deferred(pipeline.tokenize(conversations), deferred)
    return sample


def _with_deferred(value: Any, deferred: Callable[[AnyMesh], Deferred | None]) -> Any:
    """Copy a sample, with each mesh that `deferred` knows replaced."""
    if isinstance(value, AnyMesh):
        return value if (found := deferred(value)) is None else found
    if type(value) is dict:
        return {name: _with_deferred(item, deferred) for name, item in value.items()}
    # Lists of numbers, such as the tokens, are long and hold no mesh.
    if type(value) in (list, tuple) and not {int, bool, float}.issuperset(map(type, value)):
        return type(value)(_with_deferred(item, deferred) for item in value)
    if type(value) is Message:
        value = copy.copy(value)
        value.content = _with_deferred(value.content, deferred)
    return value


def _random_tokens_error(what: str) -> RandomTokensError:
    return RandomTokensError(
        f"{what} after a random step, so the stored tokens would fit only one draw. Give the random "
        "steps a seed, or train on the dataset itself"
    )

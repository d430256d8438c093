"""A row's sample, as a store keeps it."""

import copy
import itertools
import warnings
from collections.abc import Hashable
from functools import partial
from typing import Any

from mmdata.datasets.sample import RandomKey, Sample
from mmdata.datasets.sft import MessageDataset
from mmdata.errors import DataError, StoreError
from mmdata.io.lru_cache import LRUCache
from mmdata.io.media import loading_with
from mmdata.mesh.domain import AnyMesh
from mmdata.messages.message import Message
from mmdata.store.building import row_media
from mmdata.store.building.images import ImageBuilder, RowVision
from mmdata.store.building.row_media import RowMedia
from mmdata.store.format import draws
from mmdata.store.format.deferred import Deferred, MeshWasRead, Sealed, sealed
from mmdata.store.format.mesh_leaves import copy_of, mesh_bytes
from mmdata.store.format.records import digest
from mmdata.store.format.references import Reference
from mmdata.store.format.sizes import n_points
from mmdata.transforms.meshes.compose import Compose, apply_transform, is_random
from mmdata.transforms.meshes.in_messages import transform_meshes

_DECODED_BYTES = 128 << 20
_STARTED_BYTES = 64 << 20
# From this size, mapping a stored mesh anew for a draw costs less than copying it.
_LARGE_BYTES = 4 << 20


class SampleBuilder:
    """Takes the place of a dataset's `_sample`.

    Args:
        transform_number: The mesh transform's place in the store's settings, if its random steps run at read
            time. Without it, they are drawn here for epoch 0.

    Attributes:
        has_drawn: Whether any mesh was left to be drawn at read time.
        draw_matters: Whether a row was refused because more than its meshes depends on the draw.
    """

    def __init__(
        self, dataset: MessageDataset, transform_number: int | None, images: ImageBuilder | None
    ) -> None:
        self.images = images
        self.has_drawn = self.draw_matters = False
        self._dataset = dataset
        self._transform_number = transform_number
        self._transform = Compose([]) if dataset.mesh_transform is None else dataset.mesh_transform
        self._n_fixed = draws.n_fixed_steps(self._transform)
        self._start = draws.only_steps(self._transform, 0, self._n_fixed)
        self._rest = draws.only_steps(self._transform, self._n_fixed)
        self._decoded = LRUCache(_DECODED_BYTES)
        self._started = LRUCache(_STARTED_BYTES)

    def __call__(self, row: dict[str, Any], key: RandomKey) -> Sample:
        key = (key[0], 0, key[2])
        media = RowMedia(self._decoded)
        dataset: Any = copy.copy(self._dataset)
        dataset.mesh_transform = None
        dataset._tokenize = partial(self._tokenize, key, media)
        with loading_with(media):
            sample: Sample = dataset._sample(row, key)
        if media.has_references:
            return {name: _with_references(value, media) for name, value in sample.items()}
        return sample

    def _tokenize(self, key: RandomKey, media: RowMedia, conversation: dict[str, Any]) -> Sample:
        if "messages" in conversation and self._dataset.mesh_transform is not None:
            positions = itertools.count()
            conversation["messages"] = transform_meshes(
                conversation["messages"], lambda mesh: self._mesh(mesh, (*key, next(positions)), media), key
            )
        dataset: Any = self._dataset
        if self.images is not None:
            dataset = copy.copy(dataset)
            dataset.model_transform = copy.copy(dataset.model_transform)
            dataset.model_transform._vision = RowVision(self.images, media)
        try:
            sample: Sample = dataset._tokenize(conversation)
        except MeshWasRead:
            raise self._refusal("the model transform reads this row's mesh") from None
        return sample

    def _mesh(self, mesh: AnyMesh, key: tuple[int, ...], media: RowMedia) -> Any:
        reference = media.reference_to(mesh)
        is_deferred = self._transform_number is not None
        if reference and is_deferred and draws.first_step_on_folders(self._transform) == 0:
            return self._drawn(mesh, reference, 0, key)
        started = self._after_start(mesh, reference)
        if not is_random(self._rest):
            return started
        if not isinstance(started, AnyMesh):
            raise DataError("a mesh transform that replaces the mesh must come last")
        if not is_deferred:
            return apply_transform(self._rest, started, key)
        return self._drawn(started, media.reference_to(started), self._n_fixed, key)

    def _after_start(self, mesh: AnyMesh, reference: Reference | None) -> Any:
        if not self._n_fixed:
            return mesh
        try:
            name: Hashable = (reference.folder, reference.stamp) if reference else digest(mesh)
        except DataError:
            # A field that cannot be stored is no fault yet: the start may drop it.
            return apply_transform(self._start, mesh, ())
        started = self._started.get(name, lambda: self._run_start(mesh, reference), _result_bytes)
        return mesh if started is None else copy_of(started)

    def _run_start(self, mesh: AnyMesh, reference: Reference | None) -> Any:
        """None if the start leaves a folder's mesh as it is."""
        started = apply_transform(self._start, mesh, ())
        if reference and reference.stands_for(started):
            return None
        if reference and _result_bytes(started) >= row_media.HUGE_MESH_BYTES:
            warnings.warn(
                f"the mesh transform changes {reference.folder} before it samples, so every shard that names "
                "it holds a copy. To have it referred to, sample first, or save the mesh already changed",
                stacklevel=1,
            )
        return copy_of(started)

    def _drawn(self, mesh: AnyMesh, reference: Reference | None, first: int, key: tuple[int, ...]) -> AnyMesh:
        rest = draws.only_steps(self._transform, first)
        # One draw is made now, so that a mesh which the steps refuse is found before training.
        trial = apply_transform(rest, mesh if reference else copy_of(mesh), key)
        if not isinstance(trial, AnyMesh):
            raise self._refusal("the mesh transform turns this row's mesh into text or images")
        self.has_drawn = True
        seed, _, row, position = map(int, key)
        is_large = reference is None and mesh_bytes(mesh) >= _LARGE_BYTES
        source = reference.deferred() if reference else mesh
        parts = [source, is_large, self._transform_number, first, seed, row, position]
        return sealed(Deferred("drawn", parts, max(draws.most_points(mesh, rest), n_points(trial))), trial)

    def _refusal(self, what: str) -> StoreError:
        self.draw_matters = True
        return StoreError(
            f"{what} after a random step, so the stored tokens would fit only one draw. Give the random "
            "steps a seed, or train on the dataset itself"
        )


def _result_bytes(result: Any) -> int:
    if isinstance(result, list):
        return sum(4 * image.width * image.height for image in result)
    return mesh_bytes(result) if isinstance(result, AnyMesh) else len(result or "")


def _with_references(value: Any, media: RowMedia) -> Any:
    if isinstance(value, AnyMesh) and not isinstance(value, Sealed):
        reference = media.reference_to(value)
        return sealed(reference.deferred(), value) if reference else value
    if type(value) is list:
        return [_with_references(item, media) for item in value]
    if type(value) is Message:
        value = copy.copy(value)
        value.content = [{**p, "content": _with_references(p["content"], media)} for p in value.content]
    return value

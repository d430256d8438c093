"""Finding a dataset's meshes, where possible without its tokens and images."""

import warnings
from dataclasses import replace
from typing import Any

from torch.utils.data import Subset

from mmdata.datasets.blank_media import BlankImages, BlankMedia
from mmdata.datasets.pipeline import Pipeline
from mmdata.datasets.sample import RandomKey, Sample, with_prefixes
from mmdata.datasets.sft import MessageDataset
from mmdata.datasets.stages import MeshStage
from mmdata.datasets.text_completion import TextCompletionDataset
from mmdata.datasets.wrappers import overrides_samples, replaced_leaves
from mmdata.messages.message import meshes_of
from mmdata.store.reading.dataset import PreparedDataset
from mmdata.transforms.meshes.compose import steps_of
from mmdata.transforms.meshes.rendering import RenderViews
from mmdata.transforms.meshes.text import MeshToText

# A longer dataset without a store is assumed to hold meshes. Searching it at each start would be slow.
_MAX_ROWS = 20_000
_MESH_KEYS = with_prefixes("meshes")
_PLACEHOLDER_KEYS = with_prefixes("mesh_starts")


class _MeshPipeline(Pipeline):
    """Stops after the mesh transform, and gives the meshes of all the row's conversations."""

    def __call__(self, row: dict[str, Any], key: RandomKey) -> Sample:
        conversations = self.transform_meshes(self.read(row), key)
        return {"meshes": [mesh for each in conversations for mesh in meshes_of(each.get("messages", ()))]}


class _StoredMeshes:
    def __init__(self, store: PreparedDataset) -> None:
        self._store = store

    def __len__(self) -> int:
        return len(self._store)

    def __getitem__(self, index: int) -> Sample:
        return self._store.read(index, _MESH_KEYS.__contains__)


def may_hold_meshes(dataset: Any) -> bool:
    return any(map(_leaf_may_hold_meshes, replaced_leaves(dataset)))


def meshes_only(dataset: Any) -> Any:
    """Return the cheapest dataset with the same meshes at each index. It is empty if there are none."""
    if type(dataset) is Subset:
        inner = meshes_only(dataset.dataset)
        return Subset(inner, dataset.indices) if len(inner) else ()
    if type(dataset) is PreparedDataset:
        return _StoredMeshes(dataset)
    if type(dataset) is TextCompletionDataset:
        return ()
    # A user's own model transform may choose the meshes itself.
    if not _runs_pipeline(dataset) or dataset.pipeline.tokens.reads_meshes is not False:
        return dataset
    pipeline: Pipeline = dataset.pipeline
    if any(type(step) in (RenderViews, MeshToText) for step in steps_of(pipeline.meshes.transform)):
        return ()
    # A user's own message transform may need the real pixels.
    loader = BlankImages() if pipeline.messages.random is False else pipeline.loader
    return dataset.with_pipeline(_MeshPipeline(*pipeline.stages, loader))


def _leaf_may_hold_meshes(leaf: Any) -> bool:
    if isinstance(leaf, PreparedDataset):
        # The sizes do not show a mesh without points. Its placeholders do, but only a local store is read.
        indices = range(0 if leaf.is_remote else len(leaf))
        samples = (leaf.read(index, _PLACEHOLDER_KEYS.__contains__) for index in indices)
        starts = (each for sample in samples for each in sample.values())
        return bool(leaf.sizes["mesh_points"].any()) or any(map(len, starts))
    if type(leaf) is TextCompletionDataset:
        return False
    return not can_be_searched(leaf) or first_row_with_mesh(leaf) is not None


def _runs_pipeline(leaf: Any) -> bool:
    return isinstance(leaf, MessageDataset) and not overrides_samples(leaf, MessageDataset)


def can_be_searched(leaf: Any) -> bool:
    if not _runs_pipeline(leaf) or len(leaf) > _MAX_ROWS:
        return False
    # A user's own transform may add a mesh at random, or need the real pixels.
    return leaf.pipeline.messages.random is False and leaf.pipeline.tokens.random is False


def first_row_with_mesh(leaf: MessageDataset) -> int | None:
    stages = replace(leaf.pipeline, meshes=MeshStage(None)).stages
    blank = leaf.with_pipeline(_MeshPipeline(*stages, BlankMedia()))
    with warnings.catch_warnings(action="ignore"):
        return next((index for index in range(len(blank)) if blank[index]["meshes"]), None)

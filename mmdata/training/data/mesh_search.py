"""Finding and checking a dataset's meshes, where possible without its tokens and images."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, zip_longest
from typing import Any

from torch.utils.data import Subset

from mmdata.config.requirements import ModelRequirements, SampleChecks, all_samples
from mmdata.datasets.blank_media import BlankImages, BlankMedia
from mmdata.datasets.named import NamedDataset, in_dataset
from mmdata.datasets.pipeline import Pipeline
from mmdata.datasets.sample import RandomKey, Sample, meshes_in, with_prefixes
from mmdata.datasets.sft import MessageDataset, source_datasets
from mmdata.datasets.sizes import known_sizes
from mmdata.datasets.stages import MeshStage
from mmdata.datasets.text_completion import TextCompletionDataset
from mmdata.datasets.wrappers import can_be_rebuilt, children_of, overrides_samples, replaced_leaves
from mmdata.errors import DataError
from mmdata.messages.message import meshes_of
from mmdata.progress import with_progress
from mmdata.store.reading.dataset import PreparedDataset
from mmdata.training.data.origins import at_origin
from mmdata.transforms.meshes.compose import steps_of
from mmdata.transforms.meshes.rendering import RenderViews
from mmdata.transforms.meshes.text import MeshToText

# Without a store, more rows than this are not worth a pass at each start just to save the encoder.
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


def check_first_meshes(dataset: Any, requirements: ModelRequirements) -> None:
    """Check the first sample whose row names a mesh, in each part of the dataset that can be searched."""
    for leaf in filter(_can_be_searched, replaced_leaves(dataset)):
        if (index := _first_row_with_mesh(leaf)) is not None:
            with at_origin(leaf, index):
                SampleChecks(None).check_meshes(leaf[index], requirements)


def check_any_mesh(dataset: Any, checks: SampleChecks, requirements: ModelRequirements) -> bool:
    """Check one sample that has a mesh, and say whether there is one."""
    # In turns, so that a long dataset without meshes is not read to its end first.
    turns = zip_longest(*(_samples_with_places(*source) for source in _sources(dataset)))
    for name, source, index, sample in filter(None, chain.from_iterable(turns)):
        if meshes_in(sample):
            with in_dataset(name), at_origin(source, index):
                checks.check_meshes(sample, requirements)
            return True
    return False


def _samples_with_places(name: str | None, source: Any) -> Iterator[tuple[str | None, Any, int, Sample]]:
    with in_dataset(name):
        meshes = _meshes_only(source)
        if _is_remote(source) and (indices := _first_with_mesh(source)) is not None:
            yield from ((name, source, index, meshes[index]) for index in indices)
        else:
            yield from ((name, source, index, sample) for index, sample in enumerate(all_samples(meshes)))


def _is_remote(dataset: Any) -> bool:
    return any(isinstance(each, PreparedDataset) and each.is_remote for each in source_datasets(dataset))


def _first_with_mesh(dataset: Any) -> list[int] | None:
    """List the index of the first sample with a mesh, if there is one. None if its sizes are not known."""
    sizes = known_sizes(dataset)
    return None if sizes is None else sizes["mesh_points"].nonzero()[:1, 0].tolist()


def check_all_meshes(samples: Any, built: Any, checks: SampleChecks, requirements: ModelRequirements) -> None:
    """Check each sample's meshes. `samples` is `built` or its store, and `built` tells their rows.

    Of a store in a bucket, only the first is checked. The collator refuses a bad one among the others.
    """
    for _, source in _sources(samples):
        is_needed = requirements.has_mesh_encoder
        if isinstance(source, PreparedDataset):
            names = requirements.mesh_fields or requirements.mesh_globals
            is_needed = bool(names or source.sizes["mesh_points"].any())
        meshes = _meshes_only(source) if is_needed else ()
        indices: Any = range(len(meshes))
        if indices and _is_remote(source):
            indices = _first_with_mesh(source)
        for index in with_progress(indices, "Checking meshes") if indices else ():
            with at_origin(source if samples is built else built, index):
                try:
                    checks.check_meshes(meshes[index], requirements)
                except DataError:
                    # Only the whole sample can tell, since max_seq_len may cut the mesh off.
                    checks.check_meshes(source[index], requirements)


def _sources(dataset: Any, name: str | None = None) -> list[tuple[str | None, Any]]:
    """List the datasets inside the wrappers, each with its name in the config. A Subset stays whole."""
    if isinstance(dataset, Subset) or not can_be_rebuilt(dataset):
        return [(name, dataset)]
    name = dataset.name if isinstance(dataset, NamedDataset) else name
    return [source for child in children_of(dataset) for source in _sources(child, name)]


def _meshes_only(dataset: Any) -> Any:
    """Return the cheapest dataset with the same meshes at each index, or an empty one if there are none."""
    if type(dataset) is Subset:
        inner = _meshes_only(dataset.dataset)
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
        # A mesh with no points has placeholders too, but is not worth the download of a whole store.
        indices = range(0 if leaf.is_remote else len(leaf))
        samples = (leaf.read(index, _PLACEHOLDER_KEYS.__contains__) for index in indices)
        starts = (each for sample in samples for each in sample.values())
        return bool(leaf.sizes["mesh_points"].any()) or any(map(len, starts))
    if type(leaf) is TextCompletionDataset:
        return False
    return not _can_be_searched(leaf) or _first_row_with_mesh(leaf) is not None


def _runs_pipeline(leaf: Any) -> bool:
    return isinstance(leaf, MessageDataset) and not overrides_samples(leaf, MessageDataset)


def _can_be_searched(leaf: Any) -> bool:
    if not _runs_pipeline(leaf) or len(leaf) > _MAX_ROWS:
        return False
    # A user's own transform may add a mesh at random, or need the real pixels.
    return leaf.pipeline.messages.random is False and leaf.pipeline.tokens.random is False


def _first_row_with_mesh(leaf: MessageDataset) -> int | None:
    stages = replace(leaf.pipeline, meshes=MeshStage(None)).stages
    blank = leaf.with_pipeline(_MeshPipeline(*stages, BlankMedia()))
    with warnings.catch_warnings(action="ignore"):
        return next((index for index in range(len(blank)) if blank[index]["meshes"]), None)

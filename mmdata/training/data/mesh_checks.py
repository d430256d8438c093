"""Checking a dataset's meshes against what the mesh encoder reads, before training starts."""

from collections.abc import Iterator
from itertools import chain, zip_longest
from typing import Any

from torch.utils.data import Subset

from mmdata.config.requirements import ModelRequirements, SampleChecks, all_samples
from mmdata.datasets.named import NamedDataset, in_dataset
from mmdata.datasets.sample import Sample, meshes_in
from mmdata.datasets.sft import source_datasets
from mmdata.datasets.sizes import known_sizes
from mmdata.datasets.wrappers import can_be_rebuilt, children_of, replaced_leaves
from mmdata.errors import DataError
from mmdata.progress import with_progress
from mmdata.store.reading.dataset import PreparedDataset
from mmdata.training.data.mesh_search import can_be_searched, first_row_with_mesh, meshes_only
from mmdata.training.data.origins import at_origin


def check_first_meshes(dataset: Any, requirements: ModelRequirements) -> None:
    """Check the first sample whose row names a mesh, in each part of the dataset that can be searched."""
    for leaf in filter(can_be_searched, replaced_leaves(dataset)):
        if (index := first_row_with_mesh(leaf)) is not None:
            with at_origin(leaf, index):
                SampleChecks(None).check_meshes(leaf[index], requirements)


def check_any_mesh(dataset: Any, checks: SampleChecks, requirements: ModelRequirements) -> bool:
    """Check one sample that has a mesh, and say whether there is one."""
    # The sources take turns, so that a long dataset without meshes is not read whole first.
    turns = zip_longest(*(_samples_with_places(*source) for source in _sources(dataset)))
    for name, source, index, sample in filter(None, chain.from_iterable(turns)):
        if meshes_in(sample):
            with in_dataset(name), at_origin(source, index):
                checks.check_meshes(sample, requirements)
            return True
    return False


def check_all_meshes(samples: Any, built: Any, checks: SampleChecks, requirements: ModelRequirements) -> None:
    """Check each sample's meshes. `samples` is `built` or its store. An error names the row of `built`.

    In a remote store, only the first mesh is checked. The collator refuses any later one that is bad.
    """
    for _, source in _sources(samples):
        is_needed = requirements.has_mesh_encoder
        if isinstance(source, PreparedDataset):
            names = requirements.mesh_fields or requirements.mesh_globals
            is_needed = bool(names or source.sizes["mesh_points"].any())
        meshes = meshes_only(source) if is_needed else ()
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


def _samples_with_places(name: str | None, source: Any) -> Iterator[tuple[str | None, Any, int, Sample]]:
    with in_dataset(name):
        meshes = meshes_only(source)
        if _is_remote(source) and (indices := _first_with_mesh(source)) is not None:
            yield from ((name, source, index, meshes[index]) for index in indices)
        else:
            yield from ((name, source, index, sample) for index, sample in enumerate(all_samples(meshes)))


def _is_remote(dataset: Any) -> bool:
    return any(isinstance(each, PreparedDataset) and each.is_remote for each in source_datasets(dataset))


def _first_with_mesh(dataset: Any) -> list[int] | None:
    """Return the first sample with a mesh as a list of one index or none, or None without known sizes."""
    sizes = known_sizes(dataset)
    return None if sizes is None else sizes["mesh_points"].nonzero()[:1, 0].tolist()


def _sources(dataset: Any, name: str | None = None) -> list[tuple[str | None, Any]]:
    """List the datasets inside the wrappers, each with its name in the config. A Subset stays whole."""
    if isinstance(dataset, Subset) or not can_be_rebuilt(dataset):
        return [(name, dataset)]
    name = dataset.name if isinstance(dataset, NamedDataset) else name
    return [source for child in children_of(dataset) for source in _sources(child, name)]

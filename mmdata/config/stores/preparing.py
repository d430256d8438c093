"""The stores that `mmdata prepare` makes of a config's datasets."""

import warnings
from collections.abc import Callable, Sized
from contextlib import nullcontext
from typing import Any

from mmdata.config.config import Config
from mmdata.config.dataset_parts import DatasetPart, dataset_parts
from mmdata.config.stores.paths import needs_store, say_unused_stores, store_paths
from mmdata.config.stores.settings import with_reader_options, with_transform_of_stores
from mmdata.datasets.concat import ConcatDataset
from mmdata.progress import say
from mmdata.store.building.cluster import dask_executor
from mmdata.store.building.media.augmented_images import UnstorableAugmentationError
from mmdata.store.building.prepare import prepare_request
from mmdata.store.building.request import PrepareRequest


def store_request(config: Config, dataset: Any, path: str, *, force: bool = False) -> PrepareRequest:
    images, meshes, options = config.store_images, config.store_meshes, config.storage_options
    return PrepareRequest(dataset, path, images=images, meshes=meshes, storage_options=options, force=force)


def cache_options(config: Config) -> dict[str, Any]:
    return {"cache_dir": config.cache_dir, "cache_bytes": config.cache_bytes}


def prepare_config(
    config: Config, *, n_workers: int = 0, dask_address: str | None = None, force: bool = False
) -> Any:
    """Store the config's dataset, and return its store. For a list, return all the datasets joined."""
    store = config.require_store()
    config, transform = with_transform_of_stores(with_reader_options(config))
    parts = dataset_parts(config.dataset)
    paths = store_paths(store, parts)
    cluster = nullcontext((None, 0)) if dask_address is None else dask_executor(dask_address)
    with cluster as (executor, n_threads):
        datasets = []
        # All are opened first, so that a mistake in the last does not wait for the others' stores.
        for part in parts:
            with part.naming_errors():
                datasets.append(part.build(transform))

        def prepared(dataset: Any, path: Any) -> Any:
            request = store_request(config, dataset, path, force=force)
            return prepare_request(request, n_workers or n_threads, executor, **cache_options(config))

        stored = [_prepare_part(*each, prepared) for each in zip(parts, datasets, paths, strict=True)]
    say_unused_stores(store, paths)
    return ConcatDataset(stored) if parts[0].is_listed else stored[0]


def _prepare_part(part: DatasetPart, dataset: Any, path: Any, store: Callable[[Any, Any], Any]) -> Any:
    if not needs_store(part, dataset):
        say(f"{part.name} is made without the transform, so it is not stored again")
        return dataset
    try:
        with part.naming_errors():
            return store(dataset, path)
    except UnstorableAugmentationError as error:
        if not part.is_listed or not isinstance(dataset, Sized):
            raise
        warnings.warn(f"{error}. Training will read this dataset without a store", stacklevel=1)
        return dataset

"""A config's transform, and the store that `mmdata prepare` makes of its dataset."""

import copy
from contextlib import nullcontext
from typing import Any

from mmdata.config.components import instantiate
from mmdata.config.config import Config
from mmdata.config.packs import unpacked
from mmdata.errors import DataError
from mmdata.store.building.cluster import dask_executor
from mmdata.store.building.prepare import prepare
from mmdata.store.reading.dataset import PreparedDataset


def build_transform(config: Config) -> Any:
    return instantiate(config.transform_component)


def without_length_limit(transform: Any) -> Any:
    """Return the transform without `max_seq_len`, for held-out rows."""
    # Shuffled media may take more tokens, and a cut would change what is scored.
    if getattr(transform, "max_seq_len", None) is not None:
        transform = copy.copy(transform)
        transform.max_seq_len = None
    return transform


def prepare_config(config: Config, *, n_workers: int = 0, dask_address: str | None = None) -> PreparedDataset:
    if config.store is None:
        raise DataError("the config names no store: add the key 'store', or pass store=PATH")
    cluster = nullcontext((None, 0)) if dask_address is None else dask_executor(dask_address)
    with cluster as (executor, n_threads):
        dataset = instantiate(unpacked(config.dataset), build_transform(config))
        n_workers, images = n_workers or n_threads, config.store_images
        return prepare(dataset, config.store, num_workers=n_workers, executor=executor, images=images)

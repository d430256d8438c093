"""A config that names ready stores: what it gives them, and what it takes from them where it is silent."""

import copy
import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from mmdata.config.building import build_transform
from mmdata.config.components import COMPONENT, nested_sections
from mmdata.config.config import DEFAULT_TRANSFORM, Config
from mmdata.config.dataset_parts import DatasetPart, dataset_parts, opens_store
from mmdata.config.live import live_value
from mmdata.config.stores.fit import settings_that_count
from mmdata.datasets.sft import source_datasets
from mmdata.errors import DataError
from mmdata.store.building.provenance import portable_settings, recorded_sources
from mmdata.store.reading.dataset import PreparedDataset

logger = logging.getLogger(__name__)

_DEFAULTS = {
    **dict.fromkeys(("max_seq_len", "processor_kwargs", "template_kwargs", "keep_tokens")),
    **{"mesh_tokens": 16, "append_eos": False},
}
_READER_KEYS = ("storage_options", "cache_dir", "cache_bytes")


def with_reader_options(config: Config) -> Config:
    """Give the config's storage options and cache to each `PreparedDataset` section that has none."""
    config = copy.copy(config)
    config.dataset = copy.deepcopy(config.dataset)
    for _, section in nested_sections(config.dataset, "dataset"):
        for key in _READER_KEYS if opens_store(section) else ():
            if key not in section and (value := getattr(config, key)):
                section[key] = value
    return config


def with_transform_of_stores(config: Config) -> tuple[Config, Any]:
    """Build the config's transform, with its stores' settings where it has none. Return both."""
    if config.transform_component[COMPONENT] == DEFAULT_TRANSFORM and (stored := _settings_of_stores(config)):
        completed = copy.copy(config)
        completed.transform = stored | config.transform
        if (kwargs := stored.get("processor_kwargs")) and (own := config.transform.get("processor_kwargs")):
            completed.transform["processor_kwargs"] = kwargs | own
        # Another model may not know the settings. `check_fit` then tells how that model differs.
        with suppress(DataError):
            transform = build_transform(completed)
            if taken := [f"{key}={stored[key]}" for key in stored if key not in config.transform]:
                logger.info("The transform takes these settings from the store: %s", ", ".join(taken))
            return completed, transform
    return config, build_transform(config)


def _settings_of_stores(config: Config) -> dict[str, Any]:
    of_parts = [list(_stores_of(part)) for part in dataset_parts(config.dataset)]
    found: dict[str, Any] = {}
    needed: dict[str, Any] = {}
    limits = []
    for store in (store for stores in of_parts for store in stores):
        for source in recorded_sources(store):
            settings = portable_settings(source.transform.settings) if source.transform else {}
            limits.append(settings.pop("max_seq_len", None))
            if settings:
                counting = settings_that_count(source, store.sizes)
                found = settings | found
                needed = {key: settings[key] for key in counting if key in settings} | needed
    # One store's limit must not cut the rows of another dataset, or refuse another store.
    if all(of_parts) and None not in limits:
        needed["max_seq_len"] = max(limits)
    settings = found | needed
    return {key: settings[key] for key, default in _DEFAULTS.items() if settings.get(key, default) != default}


def _stores_of(part: DatasetPart) -> Iterator[PreparedDataset]:
    for place, section in nested_sections(part.section, part.name):
        if opens_store(section):
            with part.naming_errors():
                store = DatasetPart(place, section).build(None)
            yield store
        elif (value := live_value(section)) is not None:
            yield from (each for each in source_datasets(value) if isinstance(each, PreparedDataset))

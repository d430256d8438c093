"""The cheapest way to read a run's stores: a frozen encoder's cached features, or uint8 pixels."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from torch import nn
from transformers import TrainingArguments

from mmdata.batching.collator import Collator
from mmdata.config.config import Config
from mmdata.config.requirements import mesh_inputs_of
from mmdata.datasets.wrappers import map_leaves, replaced_leaves
from mmdata.errors import StoreError
from mmdata.families.parts import VISION_PARTS, ModelParts
from mmdata.ranks import Ranks
from mmdata.store.reading.dataset import PreparedDataset
from mmdata.training.data.feature_dataset import FeatureDataset
from mmdata.training.data.feature_parts import NoFeaturesError, is_writable_store
from mmdata.training.data.image_features import with_image_features
from mmdata.training.data.mesh_features import with_mesh_features

logger = logging.getLogger(__name__)


class StoreReaders:
    """Chooses a reader for each store. All stores switch or none does, since they share batches."""

    def __init__(
        self, config: Config, arguments: TrainingArguments, ranks: Ranks, samples: Any, is_augmented: bool
    ) -> None:
        self._config, self._run_context = config, (arguments, ranks, config.cache_dir)
        leaves = replaced_leaves(samples)
        self._stores = [leaf for leaf in leaves if type(leaf) is PreparedDataset]
        self._are_stored = len(self._stores) == len(leaves)
        # Each reason not to cache features, and whether it holds.
        self._obstacles = {
            "the samples are augmented": is_augmented,
            "the config names no store": not self._are_stored and config.store is None,
            "some samples are in no store": not self._are_stored,
        }
        self._readers_by_id: dict[int, Any] = {}

    def put_into(self, dataset: Any) -> Any:
        return map_leaves(dataset, self._reader_of) if self._readers_by_id else dataset

    def fit_images(
        self, language_model: Any, collator: Collator
    ) -> Callable[[dict[str, Any]], dict[str, Any]]:
        """Choose the tower's features, or else uint8 pixels.

        Return the function that finishes a batch on its device. It is `dict` if there is nothing to do.
        """
        stores = [store for store in self._stores if store.sizes["images"].any()]
        if self._are_stored and not stores:
            return dict
        obstacles = {
            "the objective reads no images": not self._config.build_objective().runs_language_model,
            "cache_image_features is false": not self._config.cache_image_features,
            "the vision tower or its connector trains": ModelParts(language_model).trains(*VISION_PARTS),
            **self._obstacles,
            "the dataset has an image_transform": any(store.image_transform for store in stores),
        }

        def with_features(store: PreparedDataset) -> FeatureDataset:
            return with_image_features(self._reader_of(store), language_model, collator, *self._run_context)

        # A store that the config opens itself may give uint8 pixels.
        self._choose(stores, [store.with_pixels("float") for store in stores])
        is_cached = self._try_to_cache("Image", obstacles, stores, with_features)
        if not is_cached and self._are_stored and (compact := _uint8_readers(stores)):
            self._choose(stores, compact)
            return compact[0].normalize
        return dict

    def fit_meshes(self, backbone: nn.Module) -> None:
        """Choose the features of this frozen part of the mesh encoder."""
        obstacles = {
            "cache_mesh_features is false": not self._config.cache_mesh_features,
            **self._obstacles,
            "the samples are drawn anew in each epoch": any(store.random for store in self._stores),
        }

        def with_features(store: PreparedDataset) -> FeatureDataset:
            inputs = mesh_inputs_of(self._config)
            return with_mesh_features(self._reader_of(store), store, backbone, inputs, *self._run_context)

        self._try_to_cache("Mesh", obstacles, self._stores, with_features)

    def _try_to_cache(
        self,
        kind: str,
        obstacles: dict[str, bool],
        stores: Sequence[PreparedDataset],
        with_features: Callable[[PreparedDataset], FeatureDataset],
    ) -> bool:
        try:
            if reason := next(filter(obstacles.get, obstacles), None):
                raise NoFeaturesError(reason)
            self._choose(stores, list(map(with_features, stores)))
        except NoFeaturesError as error:
            logger.info("%s features are not cached, since %s", kind, error)
            return False
        place = "the store" if all(map(is_writable_store, stores)) else "cache_dir"
        logger.info("%s features are cached in %s", kind, place)
        return True

    def _choose(self, stores: Sequence[PreparedDataset], readers: Sequence[Any]) -> None:
        self._readers_by_id |= zip(map(id, stores), readers, strict=True)

    def _reader_of(self, leaf: Any) -> Any:
        return self._readers_by_id.get(id(leaf), leaf)


def _uint8_readers(stores: Sequence[PreparedDataset]) -> list[PreparedDataset] | None:
    """Open the stores for uint8 pixels, if all have those and one `normalize` suits them all."""
    processors = [store.manifest.contents.get("image_processors") for store in stores]
    if all(each == processors[0] for each in processors):
        # The pixels of a user's own model transform are stored as they are, and cannot be read as uint8.
        with suppress(StoreError):
            return [store.with_pixels("uint8") for store in stores]
    return None

"""The quickest way from a config's dataset to the model that changes no loss."""

import logging
import warnings
from collections.abc import Callable, Sized
from typing import Any

from transformers import TrainingArguments

from mmdata.config.components import instantiate
from mmdata.config.config import Config
from mmdata.config.packs import unpacked
from mmdata.errors import DataError, StoreError
from mmdata.models.image_features import tower_modules, tower_trains
from mmdata.store.building.contents import Contents, plan_contents
from mmdata.store.building.prepare import prepare
from mmdata.store.reading.dataset import PreparedDataset
from mmdata.training.ranks import Ranks
from mmdata.training.stored_features import with_image_features

logger = logging.getLogger(__name__)


class TrainingData:
    """The training samples, from the config's store where that serves.

    Attributes:
        built: What the config's section gave, with its transforms.
        is_augmented: Whether a random transform may change the tokens or pixels from one epoch to the next.
        normalize: Finishes a batch of the samples, on its device.
    """

    def __init__(self, config: Config, transform: Any, arguments: TrainingArguments, ranks: Ranks) -> None:
        self._config, self._arguments, self._ranks = config, arguments, ranks
        self.normalize: Callable[[dict[str, Any]], dict[str, Any]] = dict
        self.samples = self.built = built = instantiate(unpacked(config.dataset), transform)
        if not isinstance(built, Sized) and config.store is None:
            raise DataError("a streaming dataset needs a store: add the key 'store', or pass store=PATH")
        draws = ranks.on_main(lambda: self._plan(built).frozen_draws if isinstance(built, Sized) else ())
        self.is_augmented = bool(draws)
        if config.store is not None and draws:
            warnings.warn(
                f"{draws[0]}. So that each epoch gets fresh draws, the store and its image features are not "
                "used. To store one draw, give the transform a seed",
                stacklevel=2,
            )
        elif config.store is not None:
            self.samples = self._stored(built, config.store)
        if not len(self.samples):
            raise DataError("the dataset has no samples")

    def _plan(self, built: Any) -> Contents:
        with warnings.catch_warnings(action="ignore"):
            return plan_contents(built, self._config.store_images)

    def _stored(self, built: Any, path: str) -> PreparedDataset:
        """The other ranks only open it: where inputs cannot be compared, `prepare` would build it again."""
        n_workers, images = self._arguments.dataloader_num_workers, self._config.store_images
        opened = []
        self._ranks.on_main(lambda: opened.append(prepare(built, path, num_workers=n_workers, images=images)))
        if opened:
            return opened[0]
        return PreparedDataset(path, mesh_transform=self._plan(built).user_transforms(built) or None)

    def fit_to(self, language_model: Any) -> None:
        """Give the samples the tower's stored output, or else their pixels at a quarter of the size."""
        if not tower_modules(language_model):
            return
        stored = self.samples if isinstance(self.samples, PreparedDataset) else None
        if stored is not None and not stored.sizes["images"].any():
            return
        if obstacle := self._obstacle(language_model):
            logger.info("Image features are not cached, since %s", obstacle)
        elif stored is not None:
            logger.info("Image features are cached in the store")
            self.samples = with_image_features(stored, language_model, self._arguments, self._ranks)
        if obstacle and stored is not None:
            self._read_levels(stored)

    def _obstacle(self, language_model: Any) -> str | None:
        reasons = {
            "cache_image_features is false": not self._config.cache_image_features,
            "the vision tower or its connector trains": tower_trains(language_model),
            "the samples are augmented": self.is_augmented,
            "the config names no store": not isinstance(self.samples, PreparedDataset),
        }
        return next((reason for reason, applies in reasons.items() if applies), None)

    def _read_levels(self, stored: PreparedDataset) -> None:
        try:
            levels = PreparedDataset(stored.path, mesh_transform=stored._mesh_transform, pixels="uint8")
        except StoreError:
            # The pixels of a user's own model transform are stored as they are.
            return
        self.samples, self.normalize = levels, levels.normalize

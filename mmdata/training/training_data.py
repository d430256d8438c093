"""A config's training samples, read through its store and feature cache wherever that changes no loss."""

import logging
import warnings
from collections.abc import Callable, Sized
from contextlib import suppress
from itertools import islice
from typing import Any

from transformers import TrainingArguments

from mmdata.batching.collator import Collator
from mmdata.config.components import instantiate
from mmdata.config.config import Config
from mmdata.config.packs import pack_as_configured, unpacked
from mmdata.config.requirements import ModelRequirements, SampleChecks, all_samples
from mmdata.datasets.sample import is_pair
from mmdata.errors import DataError, StoreError, located
from mmdata.families.parts import VISION_PARTS, ModelParts
from mmdata.ranks import Ranks
from mmdata.store.building.augmented_images import UnstorableAugmentationError
from mmdata.store.building.contents import Contents, plan_contents
from mmdata.store.building.preparation import PrepareRequest
from mmdata.store.building.prepare import SHARD_BYTES, prepare_request
from mmdata.store.reading.dataset import PreparedDataset
from mmdata.training.fixed_samples import has_fixed_samples
from mmdata.training.mesh_search import check_first_meshes
from mmdata.training.stored_features import NoFeaturesError, with_image_features

logger = logging.getLogger(__name__)


class TrainingData:
    """The training samples, from the config's store where that serves.

    Attributes:
        built: What the config's section gave, with its transforms.
        is_augmented: Whether a random transform may change the tokens or pixels in a way that no store can.
        normalize: Finishes a batch of the samples, on its device.
    """

    def __init__(self, config: Config, transform: Any, arguments: TrainingArguments, ranks: Ranks) -> None:
        self._config, self._arguments, self._ranks = config, arguments, ranks
        self.normalize: Callable[[dict[str, Any]], dict[str, Any]] = dict
        self._transform = transform
        self.items = self.samples = self.built = instantiate(unpacked(config.dataset), transform)
        self.is_augmented = False
        requirements = ModelRequirements.of(config)
        requirements.check_dataset(self.built)
        for sample in islice(all_samples(self.built), 1):
            requirements.check_objective(is_pair=is_pair(sample))
            with located(row=0):
                SampleChecks(None).check_meshes(sample, requirements)
        if not requirements.has_mesh_encoder:
            check_first_meshes(self.built, requirements)

    def prepare(self) -> None:
        """Build the config's store, or bring it up to date, and read the samples from it."""
        config, built = self._config, self.built
        request = (
            PrepareRequest(built, config.store, config.store_images, SHARD_BYTES) if config.store else None
        )
        try:
            self._use_store(request)
        except UnstorableAugmentationError as error:
            if not isinstance(built, Sized):
                raise
            self.is_augmented = True
            if request:
                warnings.warn(f"the store and its image features are not used: {error}", stacklevel=2)
        if not len(self.samples):
            raise DataError("the dataset has no samples")
        self.is_fixed = has_fixed_samples(self.samples)
        self.items = pack_as_configured(self.samples, config.dataset, self._transform)

    def describe(self, index: int) -> str:
        return f"item {index}"

    def _use_store(self, request: PrepareRequest | None) -> None:
        contents = self._ranks.on_main(lambda: self._plan(request))
        # A stream can be trained on only through its store.
        reasons = contents.frozen_reasons if isinstance(self.built, Sized) else ()
        self.is_augmented = bool(reasons)
        if request and reasons:
            warnings.warn(
                f"{reasons[0]}. So that each epoch gets fresh draws, the store and its image features are "
                "not used. To store one draw, give the transform a seed",
                stacklevel=3,
            )
        elif request:
            self.samples = self._stored(request, contents)

    def _plan(self, request: PrepareRequest | None) -> Contents:
        with warnings.catch_warnings(action="ignore"):
            if request:
                return request.planned.contents
            return plan_contents(self.built, self._config.store_images)

    def _stored(self, request: PrepareRequest, contents: Contents) -> PreparedDataset:
        """Prepare the store on the first rank. Where inputs cannot be compared, each would build it again."""
        opened, n_workers = [], self._arguments.dataloader_num_workers
        self._ranks.on_main(lambda: opened.append(prepare_request(request, n_workers)))
        if opened:
            return opened[0]
        return PreparedDataset(request.path, **contents.user_transforms(self.built))

    def fit_to(self, language_model: Any, collator: Collator) -> None:
        """Switch the samples to the tower's stored features, or else to uint8 pixels, a quarter the size."""
        before = self.samples
        self._fit_samples(language_model, collator)
        self.items = self.samples if self.items is before else self.items.with_children([self.samples])

    def _fit_samples(self, language_model: Any, collator: Collator) -> None:
        if not (parts := ModelParts(language_model)).takes_images:
            return
        stored = self.samples if isinstance(self.samples, PreparedDataset) else None
        if stored is not None and not stored.sizes["images"].any():
            return
        obstacles = {
            "cache_image_features is false": not self._config.cache_image_features,
            "the vision tower or its connector trains": parts.trains(*VISION_PARTS),
            "the samples are augmented": self.is_augmented,
            "the config names no store": stored is None,
            "the dataset has an image_transform": stored is not None and bool(stored.image_transform),
        }
        obstacle = next((reason for reason, applies in obstacles.items() if applies), None)
        if obstacle is None and stored is not None:
            try:
                self.samples = with_image_features(
                    stored, language_model, collator, self._arguments, self._ranks
                )
            except NoFeaturesError as error:
                obstacle = str(error)
            else:
                logger.info("Image features are cached in the store")
                return
        logger.info("Image features are not cached, since %s", obstacle)
        if stored is not None:
            self._read_uint8_pixels(stored)

    def _read_uint8_pixels(self, stored: PreparedDataset) -> None:
        # The pixels of a user's own model transform are stored as they are, and cannot be read as uint8.
        with suppress(StoreError):
            compact = PreparedDataset(
                stored.path,
                mesh_transform=stored.mesh_transform,
                image_transform=stored.image_transform,
                pixels="uint8",
            )
            self.samples, self.normalize = compact, compact.normalize

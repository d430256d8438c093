"""A config's training samples, read through its stores and feature cache wherever that changes no loss."""

import logging
from collections.abc import Callable
from typing import Any

from transformers import TrainingArguments

from mmdata.batching.collator import Collator
from mmdata.batching.identity import digest
from mmdata.config.config import Config
from mmdata.config.dataset_parts import dataset_parts
from mmdata.config.joining import join_parts
from mmdata.config.requirements import SampleChecks
from mmdata.config.stores.paths import say_unused_stores, store_paths
from mmdata.datasets.mixed import MixedDataset
from mmdata.datasets.wrappers import replaced_leaves
from mmdata.errors import DataError
from mmdata.families.parts import ModelParts
from mmdata.models.encoders.projector import backbone_of
from mmdata.models.model import MeshLanguageModel, trains
from mmdata.ranks import Ranks
from mmdata.store.reading.dataset import PreparedDataset
from mmdata.training.data.fixed_samples import has_fixed_samples
from mmdata.training.data.store_checks import check_stores
from mmdata.training.data.store_readers import StoreReaders
from mmdata.training.data.training_part import TrainingPart

logger = logging.getLogger(__name__)


class TrainingData:
    """The training samples of all the config's datasets, joined or mixed, and stored where possible.

    Attributes:
        built: What the config's sections gave, with their transforms.
        samples: The same samples, which `prepare` and `fit_to` switch to cheaper sources.
        items: What a step draws from, after `prepare`: the samples, packed where the config says so.
        normalize: Finishes a batch of the items, on its device.
    """

    def __init__(self, config: Config, transform: Any, arguments: TrainingArguments, ranks: Ranks) -> None:
        self._config, self._transform, self._arguments, self._ranks = config, transform, arguments, ranks
        if config.shuffle_window and arguments.train_sampling_strategy == "sequential":
            raise DataError("shuffle_window shuffles: leave it out, or training.train_sampling_strategy")
        self._sections = dataset_parts(config.dataset)
        self._stores = store_paths(config.store, self._sections)
        self._parts = [
            TrainingPart(config, section, store, transform, ranks, arguments.dataloader_num_workers)
            for section, store in zip(self._sections, self._stores, strict=True)
        ]
        self.built = join_parts(self._sections, [part.built for part in self._parts])
        self.items = self.samples = self.built
        self.samples_digest: str | None = None
        self.normalize: Callable[[dict[str, Any]], dict[str, Any]] = dict

    @property
    def is_augmented(self) -> bool:
        """Whether a random transform may change the tokens or pixels in a way that no store can."""
        return any(part.is_augmented for part in self._parts)

    @property
    def is_fixed(self) -> bool:
        """Whether each index is known to give the same item in every epoch. Ask after `prepare`."""
        return not self.is_augmented and all(has_fixed_samples(part.samples) for part in self._parts)

    def prepare(self) -> None:
        """Build the config's stores, or bring them up to date. Then check every mesh, and plan the packs."""
        # `prepare` checks the stores that it keeps, but not those that a section opens itself.
        check_stores(self.built, self._ranks)
        for part in self._parts:
            part.prepare()
        if self._config.store and self._ranks.is_main:
            say_unused_stores(self._config.store, self._stores)
        self._ranks.on_main(self._check_meshes)
        for part in self._parts:
            part.pack(within_shards=self._config.shuffle_window is not None)
        self.samples = join_parts(self._sections, [part.samples for part in self._parts])
        self.items = join_parts(self._sections, [part.items for part in self._parts])
        self.samples_digest = _digest_of_stores(self.samples)
        if self._sections[0].is_listed and isinstance(self.items, MixedDataset):
            counts = zip(self.items.counts, self._parts, self._sections, strict=True)
            shares = (f"{n:,} from the {len(part.items):,} of {section.name}" for n, part, section in counts)
            logger.info("An epoch takes %s", ", ".join(shares))

    def _check_meshes(self) -> None:
        # Without placeholders, a run has no encoder to read the meshes.
        if hasattr(self._transform, "mesh_tokens"):
            checks = SampleChecks(None)
            for part in self._parts:
                part.check_meshes(checks)

    def describe(self, index: int) -> str:
        """Say where `items[index]` comes from, as in "dataset.1 row 7". It is the same in every epoch."""
        number, inner = self.items.locate(index) if self._sections[0].is_listed else (0, index)
        return self._parts[number].describe(inner)

    def fit_to(self, model: MeshLanguageModel, collator: Collator) -> None:
        """Switch the samples to the cheapest form that the model reads with the same loss."""
        readers = StoreReaders(self._config, self._arguments, self._ranks, self.samples, self.is_augmented)
        if ModelParts(model.language_model).takes_images:
            self.normalize = readers.fit_images(model.language_model, collator)
        if model.mesh_encoder is not None and not trains(backbone := backbone_of(model.mesh_encoder)):
            readers.fit_meshes(backbone)
        self.samples, self.items = readers.put_into(self.samples), readers.put_into(self.items)


def _digest_of_stores(samples: Any) -> str | None:
    leaves = replaced_leaves(samples)
    if not all(type(leaf) is PreparedDataset for leaf in leaves):
        return None
    return digest(leaf.shard_names for leaf in leaves)

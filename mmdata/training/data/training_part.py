"""One dataset of a config, read through its store wherever that changes no loss."""

import warnings
from collections.abc import Sized
from itertools import islice
from typing import Any

from mmdata.config.config import Config
from mmdata.config.dataset_parts import DatasetPart
from mmdata.config.packs import pack_as_configured
from mmdata.config.requirements import ModelRequirements, SampleChecks, all_samples
from mmdata.config.stores.paths import needs_store
from mmdata.config.stores.preparing import cache_options, store_request
from mmdata.datasets.sample import is_pair
from mmdata.datasets.wrappers import replaced_leaves
from mmdata.errors import DataError
from mmdata.ranks import Ranks
from mmdata.store.building.contents import Contents, plan_contents
from mmdata.store.building.media.augmented_images import UnstorableAugmentationError
from mmdata.store.building.prepare import prepare_request
from mmdata.store.building.request import PrepareRequest
from mmdata.store.reading.dataset import PreparedDataset
from mmdata.training.data.mesh_checks import check_all_meshes, check_first_meshes
from mmdata.training.data.origins import at_origin, describe_origin


class TrainingPart:
    """Builds the dataset of one section, and checks its first sample.

    Attributes:
        built: What the section gave, with its transforms.
        samples: The same, or its store after `prepare`.
        items: The samples, or after `pack` their packs if the section asks for those.
        is_augmented: Whether a random transform may change the tokens or pixels in a way that no store can.
    """

    def __init__(
        self,
        config: Config,
        part: DatasetPart,
        store: str | None,
        transform: Any,
        ranks: Ranks,
        n_workers: int,
    ) -> None:
        self._config, self._part, self._transform = config, part, transform
        self._ranks, self._n_workers = ranks, n_workers
        self._requirements = requirements = ModelRequirements.of(config)
        self.is_augmented = self._is_prepared = False
        with part.naming_errors():
            self.items = self.samples = self.built = part.build(transform)
            requirements.check_dataset(self.built)
            self._request: PrepareRequest | None = None
            if store and needs_store(part, self.built):
                self._request = store_request(config, self.built, store)
            checked = self._request.probed if self._request else self.built
            for sample in islice(all_samples(checked), 1):
                requirements.check_objective(is_pair=is_pair(sample))
                with at_origin(checked, 0):
                    SampleChecks(None).check_meshes(sample, requirements)
        # The checks below must know the bad rows. Finding those builds every sample, so store them now.
        if checked is not self.built:
            self.prepare()
        with part.naming_errors():
            if isinstance(self.built, Sized) and not len(self.built):
                raise DataError("the dataset has no samples")
            if not requirements.has_mesh_encoder:
                check_first_meshes(self.built, requirements)

    def prepare(self) -> None:
        """Build the store, or bring it up to date, and read the samples from it."""
        if self._is_prepared:
            return
        self._is_prepared = True
        with self._part.naming_errors():
            if self._request or not _is_stored(self.built):
                self._use_store(self._request)
            if not len(self.samples):
                raise DataError("the dataset has no samples")

    def _use_store(self, request: PrepareRequest | None) -> None:
        # A stream can be trained on only through its store.
        can_do_without = isinstance(self.built, Sized)
        try:
            contents = self._ranks.on_main(lambda: self._plan(request))
            if contents.frozen_reasons and can_do_without:
                self._leave_unstored(
                    f"{contents.frozen_reasons[0]}. So that each epoch gets fresh draws, the store and its "
                    "image features are not used. To store one draw, give the transform a seed"
                )
            elif request:
                self.samples = self._stored(request, contents)
        except UnstorableAugmentationError as error:
            if not can_do_without:
                raise
            self._leave_unstored(f"the store and its image features are not used: {error}")

    def _leave_unstored(self, reason: str) -> None:
        self.is_augmented = True
        if self._request:
            warnings.warn(f"in {self._part.name}: {reason}" if self._part.is_listed else reason, stacklevel=1)

    def _plan(self, request: PrepareRequest | None) -> Contents:
        with warnings.catch_warnings(action="ignore"):
            if request:
                return request.planned.contents
            return plan_contents(self.built, self._config.store_images)

    def _stored(self, request: PrepareRequest, contents: Contents) -> PreparedDataset:
        """Prepare the store on the first rank. The others only open it, or each might build it again."""
        # The reader goes into a list, since `on_main` would send a returned one to every rank.
        opened, cache = [], cache_options(self._config)
        self._ranks.on_main(lambda: opened.append(prepare_request(request, self._n_workers, **cache)))
        if selection := request.splitter.undecided:
            selection.outcome = self._ranks.on_main(lambda: selection.outcome)
        if opened:
            return opened[0]
        return PreparedDataset(request.path, **contents.user_transforms(self.built), **cache)

    def check_meshes(self, checks: SampleChecks) -> None:
        with self._part.naming_errors():
            check_all_meshes(self.samples, self.built, checks, self._requirements)

    def pack(self, within_shards: bool) -> None:
        with self._part.naming_errors():
            self.items = pack_as_configured(
                self.samples, self._part.section, self._transform, within_shards=within_shards
            )

    def describe(self, index: int) -> str:
        # A store has the indices of the built dataset, and only that knows their rows.
        items = self.built if self.items is self.samples else self.items.with_children([self.built])
        origin = describe_origin(items, index)
        return f"{self._part.name} {origin}" if self._part.is_listed else origin


def _is_stored(dataset: Any) -> bool:
    return all(isinstance(leaf, PreparedDataset) for leaf in replaced_leaves(dataset))

"""What a store keeps of each sample, and what it leaves to be done at read time."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

from rich.filesize import decimal

from mmdata.datasets.epoch import varies_by_epoch
from mmdata.datasets.pipeline import Pipeline
from mmdata.datasets.row_dataset import RowDataset
from mmdata.datasets.streaming import StreamingDataset
from mmdata.datasets.wrappers import held_by, map_leaves, overrides_samples, replaced_leaves, walk
from mmdata.errors import DataError
from mmdata.store.building.choices import IMAGE_CHOICES
from mmdata.store.building.media.augmented_images import (
    AugmentationPlan,
    AugmentedImageBuilder,
    fits_any_size,
)
from mmdata.store.building.media.images import ImageBuilder
from mmdata.store.building.media.meshes import SplitMeshTransform
from mmdata.store.building.probes import count_probed, first_samples, probing
from mmdata.store.building.samples import RandomTokensError, StoringPipeline
from mmdata.store.format import mesh_steps
from mmdata.store.format.pixels import describe_processor
from mmdata.store.format.records import digest
from mmdata.store.reading.augmented_images import describe_image_transform

_PIPELINE_DATASETS = (RowDataset, StreamingDataset)
# How many draws of an image transform to compare in size, over all the probed rows.
_PROBED_DRAWS = 64
_SEED_ADVICE = "If that is meant, give the transform a seed; for fresh draws, train on the dataset itself"


class _LeafPlan(NamedTuple):
    """The places of one dataset's transforms and image processor in the settings, if they are there."""

    transform: int | None = None
    processor: int | None = None
    augmentation: AugmentationPlan | None = None


@dataclass(frozen=True)
class Contents:
    """How a dataset is stored.

    Attributes:
        settings: The JSON that a reader needs.
        description: How media are stored, in words.
        frozen_reasons: Why the store keeps one result of what would change each epoch, if it does.
    """

    settings: dict[str, Any]
    description: str
    leaf_plans: tuple[_LeafPlan, ...]
    frozen_reasons: tuple[str, ...]
    copies_meshes: bool

    def builder(self, dataset: Any, row_offset: int = 0) -> Any:
        """Rebuild the planned dataset so that its items can go to `ShardWriter.add`."""
        plans = iter(self.leaf_plans)
        options = {"row_offset": row_offset, "copies_meshes": self.copies_meshes}
        return map_leaves(dataset, lambda leaf: _storing_leaf(leaf, next(plans), self.settings, **options))

    def user_transforms(self, dataset: Any) -> dict[str, Any]:
        """Return the keywords that `PreparedDataset` needs to read the planned dataset's store."""
        planned = list(zip(replaced_leaves(dataset), self.leaf_plans, strict=True))
        meshes = {plan.transform: leaf.mesh_transform for leaf, plan in planned if plan.transform is not None}
        images = {
            plan.augmentation.number: leaf.image_transform for leaf, plan in planned if plan.augmentation
        }
        own = [each for each in meshes.values() if mesh_steps.user_steps(mesh_steps.describe(each))]
        keywords = {"mesh_transform": own, "image_transform": list(images.values())}
        return {name: transforms for name, transforms in keywords.items() if transforms}


def plan_contents(dataset: Any, images: str = "auto", *, copies_meshes: bool = False) -> Contents:
    """Decide how to store the dataset, from its stages and first rows. Warn of randomness that is lost.

    Raises:
        UnstorableAugmentationError: If those rows show that no store can serve an image transform.
    """
    if images not in IMAGE_CHOICES:
        raise DataError(f"images must be 'auto', 'tiles' or 'encoded', not {images!r}")
    planner = _Planner(images)
    plans = tuple(map(planner.plan, replaced_leaves(dataset)))
    description = " ".join(dict.fromkeys(planner.sentences)) or "Samples are stored as they are built."
    return Contents(planner.settings, description, plans, tuple(planner.frozen_reasons), copies_meshes)


def without_epochs(dataset: Any) -> Any:
    """Return a copy that is at epoch 0 wherever the epoch cannot shape what is stored."""
    return map_leaves(dataset, lambda leaf: leaf.at_first_epoch() if runs_pipeline(leaf) else leaf)


class _Planner:
    def __init__(self, images: str) -> None:
        self.settings: dict[str, Any] = {"images": images, "image_processors": [], "mesh_transforms": []}
        self.sentences: list[str] = []
        self.frozen_reasons: list[str] = []
        self._transform_numbers: dict[int, int] = {}
        self._image_transform_numbers: dict[int, int] = {}

    def plan(self, leaf: Any) -> _LeafPlan:
        if not runs_pipeline(leaf):
            if any(map(varies_by_epoch, walk(leaf, held_by))):
                self._warn_frozen(f"a transform is random, and sits inside a {type(leaf).__name__}")
            self._store_pixels_as_is()
            return _LeafPlan()
        pipeline: Pipeline = leaf.pipeline
        plan = _LeafPlan(processor=self._add_processor(leaf))
        if pipeline.images.random:
            plan = self._add_image_transform(leaf, plan)
        elif plan.processor is not None:
            self._describe_images(leaf, plan)
        if pipeline.meshes.random and self._reads_random_meshes(leaf, plan):
            self._warn_frozen("the mesh transform is random, and the tokens or pixels may depend on its draw")
        elif pipeline.meshes.random:
            plan = plan._replace(transform=self._add_transform(pipeline.meshes.transform))
        if pipeline.messages.random or pipeline.tokens.random or self._differs_when_built_twice(leaf, plan):
            self._warn_frozen("a transform gives another result each time that it is called")
        return plan

    def _add_processor(self, leaf: Any) -> int | None:
        tokens = leaf.pipeline.tokens
        if not tokens.gives_pixels:
            return None
        if tokens.vision is None:
            self._store_pixels_as_is()
            return None
        if (processor := tokens.vision.image_processor) is None:
            return None
        known = self.settings["image_processors"]
        if (described := describe_processor(processor)) not in known:
            known.append(described)
        number: int = known.index(described)
        return number

    def _describe_images(self, leaf: Any, plan: _LeafPlan) -> None:
        choice, storing = self.settings["images"], _storing_leaf(leaf, plan, self.settings)
        if choice == "auto":
            with probing():
                for _ in first_samples(storing):
                    if storing.pipeline.image_builder.last:
                        break
        self.sentences.append(_image_sentence(choice, storing.pipeline.image_builder.last))

    def _add_image_transform(self, leaf: Any, plan: _LeafPlan) -> _LeafPlan:
        transform, vision = leaf.image_transform, leaf.pipeline.tokens.vision
        if plan.processor is None:
            if vision is None:  # Otherwise the model reads only text.
                reason = "a store cannot run the image transform before a model transform of your own"
                self._warn_frozen(reason, "For fresh draws, train on the dataset itself")
            return plan
        if id(transform) not in (numbers := self._image_transform_numbers):
            numbers[id(transform)] = len(numbers)
            self.settings.setdefault("image_transforms", []).append(describe_image_transform(transform))
        self.sentences.append(
            "Images are stored as their files' bytes, since the image transform runs at read time. "
            "Open the store with image_transform=."
        )
        augmentation = AugmentationPlan(numbers[id(transform)], fits_any_size(vision))
        n_rows = count_probed(leaf)
        trial = plan._replace(augmentation=augmentation._replace(n_draws=_PROBED_DRAWS // max(n_rows, 1)))
        with probing():
            for _ in first_samples(_storing_leaf(leaf, trial, self.settings), spread=True):
                pass
        return plan._replace(augmentation=augmentation)

    def _store_pixels_as_is(self) -> None:
        self.settings["other_pixels"] = True
        if (choice := self.settings["images"]) != "auto":
            self.sentences.append(
                f"images={choice!r} needs a builder's dataset with a HuggingFaceTransform, so any other "
                "pixels are stored as they are."
            )

    def _add_transform(self, transform: Any) -> int:
        described = mesh_steps.describe(transform)
        if id(transform) not in self._transform_numbers:
            self._transform_numbers[id(transform)] = len(self.settings["mesh_transforms"])
            self.settings["mesh_transforms"].append(described)
        self.sentences.append("Random mesh transforms run at read time, fresh each epoch.")
        if names := mesh_steps.user_steps(described):
            self.sentences.append(f"Open the store with mesh_transform=, since it runs {', '.join(names)}.")
        return self._transform_numbers[id(transform)]

    def _reads_random_meshes(self, leaf: Any, plan: _LeafPlan) -> bool:
        declared = [stage.reads_meshes for stage in leaf.pipeline.stages]
        if any(declared) or None not in declared:
            return any(declared)
        if leaf.pipeline.tokens.random:  # No comparison of its results could tell.
            return True
        with probing():
            try:
                for _ in first_samples(_storing_leaf(leaf, plan._replace(transform=0), self.settings)):
                    pass
            except RandomTokensError:
                return True
        return False

    def _differs_when_built_twice(self, leaf: Any, plan: _LeafPlan) -> bool:
        """Build a few rows twice and compare, since a user's function may be random without saying so."""
        if all(stage.random is not None and stage.reads_meshes is not None for stage in leaf.pipeline.stages):
            return False
        return self._digests(leaf, plan) != self._digests(leaf, plan)

    def _digests(self, leaf: Any, plan: _LeafPlan) -> list[bytes]:
        digests = []
        with probing():
            for sample in first_samples(_storing_leaf(leaf, plan, self.settings), spread=True):
                digests.append(digest(sample))
        return digests

    def _warn_frozen(self, reason: str, advice: str = _SEED_ADVICE) -> None:
        warnings.warn(f"{reason}, so the store keeps one draw for every epoch. {advice}", stacklevel=1)
        self.frozen_reasons.append(reason)
        self.sentences.append("A random transform is stored as one draw.")


def _image_sentence(choice: str, seen: tuple[bool, int] | None) -> str:
    forms = {"tiles": "as uint8 tiles", "encoded": "encoded, as their files' bytes"}
    if choice != "auto":
        return f"Images are stored {forms[choice]}."
    rule = "Tiles are kept up to 1 MiB an image"
    if seen is None:
        return f"The first rows have no image. {rule}."
    is_encoded, n_bytes = seen
    form = forms["encoded" if is_encoded else "tiles"]
    return f"Images are stored {form}: the first one's tiles take {decimal(n_bytes)}. {rule}."


def _storing_leaf(leaf: Any, plan: _LeafPlan, settings: dict[str, Any], **options: Any) -> Any:
    if not runs_pipeline(leaf):
        return leaf
    pipeline, split = leaf.pipeline, None
    images = _image_builder(pipeline, plan, settings)
    if pipeline.meshes.transform is not None:
        split = SplitMeshTransform(pipeline.meshes.transform, plan.transform)
    return leaf.with_pipeline(
        StoringPipeline(*pipeline.stages, mesh_transform=split, image_builder=images, **options)
    )


def _image_builder(
    pipeline: Pipeline, plan: _LeafPlan, settings: dict[str, Any]
) -> ImageBuilder | AugmentedImageBuilder | None:
    if plan.processor is None:
        return None
    vision, described = pipeline.tokens.vision, settings["image_processors"][plan.processor]
    if plan.augmentation is None:
        return ImageBuilder(vision, settings["images"], plan.processor, described)
    return AugmentedImageBuilder(vision, pipeline.images, plan.augmentation, plan.processor, described)


def runs_pipeline(leaf: Any) -> bool:
    """Whether the leaf's samples are just what its pipeline gives. Any other's are stored as they come."""
    kinds = [kind for kind in _PIPELINE_DATASETS if isinstance(leaf, kind)]
    return any(not overrides_samples(leaf, kind, ("__getitem__", "__iter__")) for kind in kinds)

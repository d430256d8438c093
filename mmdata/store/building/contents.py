"""What a store keeps of each sample, and what it leaves to be done at read time."""

import copy
import itertools
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch.utils.data

from mmdata.datasets.concat import ConcatDataset
from mmdata.datasets.epoch import HasEpoch
from mmdata.datasets.preference import PreferenceDataset
from mmdata.datasets.sft import MessageDataset, SFTDataset
from mmdata.datasets.streaming import StreamingDataset
from mmdata.datasets.text_completion import TextCompletionDataset
from mmdata.errors import DataError, StoreError
from mmdata.store.building.images import ImageBuilder
from mmdata.store.building.samples import SampleBuilder
from mmdata.store.format import draws
from mmdata.store.format.pixels import describe_processor
from mmdata.store.format.records import digest
from mmdata.transforms.meshes.compose import is_random
from mmdata.transforms.meshes.rendering import RenderViews
from mmdata.transforms.meshes.text import MeshToText
from mmdata.transforms.tokens.huggingface import HuggingFaceTransform

IMAGE_CHOICES = ("auto", "tiles", "encoded")

# How far to look for a row with an image or a mesh.
_PROBED_ROWS = 16
# These hand on the samples of their datasets untouched.
_JOINERS = (ConcatDataset, torch.utils.data.ConcatDataset, torch.utils.data.ChainDataset)
_SAMPLE_METHODS = ("__getitem__", "_sample", "_conversation", "_tokenize")
_FROZEN = "so the store keeps one draw for every epoch"
_ADVICE = "If that is meant, give the transform a seed; for fresh draws, train on the dataset itself"


class _Part(NamedTuple):
    """The places of one dataset's mesh transform and image processor in the settings, if they are there."""

    transform: int | None = None
    processor: int | None = None


@dataclass(frozen=True)
class Contents:
    """`settings` is the JSON that a reader needs, and `description` says in words how media are stored.

    `frozen_draws` has the reasons, if any, why the store keeps one draw of what would change each epoch.
    """

    settings: dict[str, Any]
    description: str
    parts: tuple[_Part, ...]
    frozen_draws: tuple[str, ...]

    def builder(self, dataset: Any) -> Any:
        """A dataset of the same kind as the one that was planned, whose items go to `ShardWriter.add`."""
        parts = iter(self.parts)

        def building(leaf: Any) -> Any:
            part = next(parts)
            if (source := _message_dataset(leaf)) is None:
                return leaf
            return _built_by(leaf, _sample_builder(source, part, self.settings))

        return _map_leaves(dataset, building)

    def user_transforms(self, dataset: Any) -> list[Any]:
        """What `PreparedDataset` needs as `mesh_transform` to read a store of the planned dataset."""
        leaves: list[Any] = []
        _map_leaves(dataset, leaves.append)
        found = {
            part.transform: _source_of(leaf).mesh_transform
            for leaf, part in zip(leaves, self.parts, strict=True)
            if part.transform is not None
        }
        return [transform for transform in found.values() if draws.user_steps(draws.describe(transform))]


def plan_contents(dataset: Any, images: str = "auto") -> Contents:
    """Decide how to store the dataset, from its transforms and first rows. Warn of draws that get frozen."""
    if images not in IMAGE_CHOICES:
        raise DataError(f"images must be 'auto', 'tiles' or 'encoded', not {images!r}")
    planner = _Planner(images)
    _map_leaves(dataset, planner.add)
    description = " ".join(dict.fromkeys(planner.sentences)) or "Samples are stored as they are built."
    return Contents(planner.settings, description, tuple(planner.parts), tuple(planner.frozen_draws))


def without_epochs(dataset: Any) -> Any:
    """A copy that is at epoch 0 wherever the epoch cannot shape what is stored."""

    def rewound(leaf: Any) -> Any:
        if _message_dataset(leaf) is not None or type(_source_of(leaf)) is TextCompletionDataset:
            leaf = copy.copy(leaf)
            # A counter of its own, since the copy shares the original's.
            HasEpoch.__init__(leaf)
        return leaf

    return _map_leaves(dataset, rewound)


class _Planner:
    def __init__(self, images: str) -> None:
        self.settings: dict[str, Any] = {"images": images, "image_processors": [], "mesh_transforms": []}
        self.parts: list[_Part] = []
        self.sentences: list[str] = []
        self.frozen_draws: list[str] = []
        self._transforms: list[Any] = []

    def add(self, leaf: Any) -> Any:
        if (source := _message_dataset(leaf)) is None:
            if _has_random_transform(leaf):
                self._freeze(f"the mesh transform is random, and sits inside a {type(leaf).__name__}")
            if not isinstance(_source_of(leaf), TextCompletionDataset):
                self._keep_pixels()
            self.parts.append(_Part())
            return leaf
        processor = self._add_processor(leaf, source)
        self.parts.append(_Part(self._add_transform(leaf, source, processor), processor))
        if _has_user_code(source) and not self._repeats(leaf, source):
            self._freeze("a transform gives another result each time that it is called")
        return leaf

    def _add_processor(self, leaf: Any, source: MessageDataset) -> int | None:
        transform: Any = source.model_transform
        choice, known = self.settings["images"], self.settings["image_processors"]
        # Only mmdata's own transform is known to hand on the processor's pixels as they are.
        if type(transform) is not HuggingFaceTransform:
            self._keep_pixels()
            return None
        if (processor := getattr(transform.processor, "image_processor", None)) is None:
            return None
        if (described := describe_processor(processor)) not in known:
            known.append(described)
        number: int = known.index(described)
        builder = _sample_builder(source, _Part(None, number), self.settings)
        if choice == "auto":
            _probe(leaf, builder, until=lambda: bool(builder.images and builder.images.last))
        self.sentences.append(_image_sentence(choice, builder.images.last if builder.images else None))
        return number

    def _keep_pixels(self) -> None:
        self.settings["other_pixels"] = True
        if (choice := self.settings["images"]) != "auto":
            self.sentences.append(
                f"images={choice!r} needs a builder's dataset with a HuggingFaceTransform, so any other "
                "pixels are stored as they are."
            )

    def _add_transform(self, leaf: Any, source: MessageDataset, processor: int | None) -> int | None:
        transform = source.mesh_transform
        if transform is None or not is_random(transform):
            return None
        builder = _sample_builder(source, _Part(0, processor), self.settings)
        replaces_mesh = isinstance(draws.steps_of(transform)[-1], MeshToText | RenderViews)
        if not replaces_mesh:
            _probe(leaf, builder, until=lambda: builder.has_drawn)
        if replaces_mesh or builder.draw_matters:
            self._freeze("the mesh transform is random, and the tokens or pixels may depend on its draw")
            return None
        if not any(transform is known for known in self._transforms):
            self._transforms.append(transform)
            self.settings["mesh_transforms"].append(draws.describe(transform))
        self.sentences.append("Random mesh transforms run at read time, fresh each epoch.")
        if names := draws.user_steps(draws.describe(transform)):
            self.sentences.append(f"Open the store with mesh_transform=, since it runs {', '.join(names)}.")
        return next(number for number, known in enumerate(self._transforms) if known is transform)

    def _repeats(self, leaf: Any, source: MessageDataset) -> bool:
        """Whether some samples are the same twice. A user's transform may draw without saying so."""
        builders = [_sample_builder(source, self.parts[-1], self.settings) for _ in range(2)]
        first, second = (_probe(leaf, builder, until=lambda: False, spread=True) for builder in builders)
        return first == second

    def _freeze(self, reason: str) -> None:
        warnings.warn(f"{reason}, {_FROZEN}. {_ADVICE}", stacklevel=1)
        self.frozen_draws.append(reason)
        self.sentences.append("A random transform is stored as one draw.")


def _image_sentence(choice: str, seen: tuple[bool, int] | None) -> str:
    forms = {"tiles": "as uint8 tiles", "encoded": "encoded, as their files' bytes"}
    if choice != "auto":
        return f"Images are stored {forms[choice]}."
    rule = "tiles are kept up to 1 MiB an image, and the file's bytes above that"
    if seen is None:
        return f"The first rows have no image; {rule}."
    is_encoded, n_bytes = seen
    form = forms["encoded" if is_encoded else "tiles"]
    return (
        f"Images are stored {form}, going by the first, whose tiles take {n_bytes / 2**20:.2f} MiB: {rule}."
    )


def _probe(
    leaf: Any, builder: SampleBuilder, until: Callable[[], bool], *, spread: bool = False
) -> list[bytes]:
    """Build the first samples, and give their hashes. Faults are left for the real pass to report.

    `spread` adds as many from all over the dataset, whose first rows may all be of one kind.
    """
    hashes = []
    dataset = _built_by(leaf, builder)
    if isinstance(dataset, StreamingDataset):
        dataset.split_by_rank = False
        samples: Iterator[Any] = itertools.islice(dataset, _PROBED_ROWS)
    else:
        first, rest = range(len(dataset))[:_PROBED_ROWS], range(_PROBED_ROWS, len(dataset))
        later = random.Random(0).sample(rest, min(len(rest), _PROBED_ROWS)) if spread else ()
        samples = (dataset[index] for index in (*first, *later))
    with warnings.catch_warnings(action="ignore"), suppress(DataError, StoreError):
        for sample in samples:
            hashes.append(digest(sample))
            if until():
                break
    return hashes


def _sample_builder(source: MessageDataset, part: _Part, settings: dict[str, Any]) -> SampleBuilder:
    if part.processor is None:
        return SampleBuilder(source, part.transform, None)
    transform: Any = source.model_transform
    described = settings["image_processors"][part.processor]
    images = ImageBuilder(transform._vision, settings["images"], part.processor, described)
    return SampleBuilder(source, part.transform, images)


def _built_by(leaf: Any, builder: SampleBuilder) -> Any:
    dataset = copy.copy(leaf)
    setattr(dataset, "_make_sample" if isinstance(leaf, StreamingDataset) else "_sample", builder)
    return dataset


def _map_leaves(dataset: Any, replace: Callable[[Any], Any]) -> Any:
    if type(dataset) in _JOINERS:
        dataset = copy.copy(dataset)
        dataset.datasets = [_map_leaves(inner, replace) for inner in dataset.datasets]
    elif type(dataset) is torch.utils.data.Subset:
        dataset = torch.utils.data.Subset(_map_leaves(dataset.dataset, replace), dataset.indices)
    else:
        dataset = replace(dataset)
    return dataset


def _source_of(dataset: Any) -> Any:
    return getattr(dataset._make_sample, "__self__", None) if type(dataset) is StreamingDataset else dataset


def _message_dataset(leaf: Any) -> MessageDataset | None:
    """The dataset behind the leaf, unless it is a subclass that makes samples in a way of its own."""
    source = _source_of(leaf)
    for known in (SFTDataset, PreferenceDataset):
        if isinstance(source, known) and all(
            getattr(type(source), name, None) is getattr(known, name, None) for name in _SAMPLE_METHODS
        ):
            return source
    return None


def _has_random_transform(dataset: Any, outer: tuple[Any, ...] = ()) -> bool:
    if any(dataset is each for each in outer):
        return False
    outer = (*outer, dataset)
    dataset = _source_of(dataset)
    if getattr(dataset, "random", None) is True or is_random(getattr(dataset, "mesh_transform", None)):
        return True
    return any(_has_random_transform(inner, outer) for inner in _held_datasets(dataset))


def _held_datasets(wrapper: Any) -> Iterator[Any]:
    """Under any name. Under the usual ones, also those that are not of torch's class."""
    usual = {name: getattr(wrapper, name, None) for name in ("dataset", "ds", "datasets")}
    for name, value in (getattr(wrapper, "__dict__", {}) | usual).items():
        several = list(value.values()) if isinstance(value, dict) else value
        for each in several if isinstance(several, list | tuple) else [value]:
            if each is not None and (name in usual or isinstance(each, torch.utils.data.Dataset)):
                yield each


def _has_user_code(source: MessageDataset) -> bool:
    transforms = [source.message_transform, source.model_transform, *draws.steps_of(source.mesh_transform)]
    return not all(type(transform).__module__.startswith("mmdata.") for transform in transforms)

"""A row's images under an image transform: a store keeps their files, and the tokens of the first draw."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from PIL import Image

from mmdata.datasets.sample import RandomKey
from mmdata.datasets.stages import ImageStage
from mmdata.errors import DataError, StoreError
from mmdata.io.lru_cache import LRUCache
from mmdata.store.building.media.row_media import RowMedia, image_digest
from mmdata.store.format.deferred import Deferred
from mmdata.store.format.pixels import PixelConverter
from mmdata.store.reading.augmented_images import as_input, other_size_reason, sizes_of

_CACHE_BYTES = 16 << 20
# Small, large, wide and tall, for processors that count patches and those that choose tiles.
_TRIAL_SIZES = ((224, 224), (1120, 112), (112, 1120), (56, 56), (1344, 1344), (1344, 448))


class UnstorableAugmentationError(StoreError):
    """A store cannot give what the dataset's image transform gives in every epoch."""


class AugmentationPlan(NamedTuple):
    """How one dataset's image transform is stored.

    Attributes:
        number: The transform's place in the store's settings.
        fits_any_size: Whether the tokens are the same for images of every size.
        n_draws: How many epochs' sizes are compared for each row.
    """

    number: int
    fits_any_size: bool
    n_draws: int = 2


def fits_any_size(vision: Any) -> bool:
    """Whether images of very different sizes get the same placeholders, and inputs of the same shapes."""
    layouts = set()
    for size in _TRIAL_SIZES:
        try:
            texts, inputs = vision.of_images([Image.new("RGB", size)])
        except DataError:
            return False
        layouts.add(repr([texts, {name: getattr(value, "shape", value) for name, value in inputs.items()}]))
        if len(layouts) > 1:
            return False
    return True


class _Layout(NamedTuple):
    """What the sizes of a row's images decide: their placeholders, and each input's shape and dtype."""

    texts: list[str]
    inputs: dict[str, tuple[list[int], str]]


class AugmentedImageBuilder:
    """Runs the `vision` of a HuggingFaceTransform, and puts a `Deferred` in place of each of its inputs."""

    def __init__(
        self,
        vision: Any,
        stage: ImageStage,
        plan: AugmentationPlan,
        number: int,
        described: Mapping[str, Any],
    ) -> None:
        self._vision, self._stage, self._plan, self._number = vision, stage, plan, number
        self._processor = PixelConverter(described)
        self._layouts = LRUCache(_CACHE_BYTES)
        self._checked_counts: set[int] = set()

    def of_images(
        self, images: list[Image.Image], media: RowMedia, key: RandomKey, row_offset: int
    ) -> tuple[list[str], dict[str, Any]]:
        if not images:
            return [], {}
        drawn = self._stage.apply_to_all(images, key)
        sizes = None if self._plan.fits_any_size else sizes_of(drawn)
        if sizes is not None:
            self._check_later_sizes(images, key, sizes)
        layout = self._layouts.get(
            tuple(image.size for image in drawn),
            lambda: self._layout(drawn),
            lambda each: sum(map(len, each.texts)),
        )
        files = [media.file_bytes(image, image_digest(image)) for image in images]
        source = [self._number, self._plan.number, files, sizes, int(key.seed), int(key.row) - row_offset]
        return list(layout.texts), {
            name: Deferred("augmented", [name, shape, dtype, source], shape[0])
            for name, (shape, dtype) in layout.inputs.items()
        }

    def _check_later_sizes(self, images: list[Image.Image], key: RandomKey, sizes: list[list[int]]) -> None:
        for epoch in range(1, self._plan.n_draws):
            if (later := sizes_of(self._stage.apply_to_all(images, key._replace(epoch=epoch)))) != sizes:
                raise UnstorableAugmentationError(
                    f"{other_size_reason(later, sizes, epoch)}. For a store, end the transform with a fixed "
                    "size, such as a Resize"
                )

    def _layout(self, images: list[Image.Image]) -> _Layout:
        texts, inputs = self._vision.of_images(images)
        if len(images) not in self._checked_counts:
            self._check_reader(images, inputs)
            self._checked_counts.add(len(images))
        forms = {name: (list(x.shape), str(x.dtype).removeprefix("torch.")) for name, x in inputs.items()}
        return _Layout(texts, forms)

    def _check_reader(self, images: list[Image.Image], inputs: Mapping[str, Any]) -> None:
        """Check that the image processor, as a reader rebuilds it from its settings, gives every input."""
        reason = "a store cannot run this model's image processor after an image transform"
        try:
            outputs = self._processor.outputs(images)
        except StoreError as error:
            raise UnstorableAugmentationError(f"{reason}, since it cannot rebuild it") from error
        for name, value in inputs.items():
            again = as_input(outputs.get(name), value.shape, value.dtype) if torch.is_tensor(value) else None
            if again is None or not torch.equal(again, value):
                raise UnstorableAugmentationError(f"{reason}, since its saved settings do not give {name}")

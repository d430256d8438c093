"""A row's images, as a store keeps them."""

import warnings
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import torch
from PIL.Image import Image

from mmdata.errors import StoreError
from mmdata.families.joining import patches_of_images
from mmdata.io.lru_cache import LRUCache
from mmdata.store.building.media.row_media import RowMedia, image_digest
from mmdata.store.format.deferred import Deferred
from mmdata.store.format.pixels import PixelConverter

MAX_TILE_BYTES = 1 << 20

_CACHE_BYTES = 64 << 20


class _ProcessedImages(NamedTuple):
    texts: list[str]
    inputs: dict[str, Any]
    shape: list[int]
    is_encoded: bool
    n_bytes: int


class ImageBuilder:
    """Runs the `vision` of a HuggingFaceTransform, and puts a `Deferred` in place of its pixels.

    Attributes:
        last: Whether the last images were left encoded, and the bytes that the tiles of one take.
    """

    def __init__(self, vision: Any, choice: str, number: int, described: Mapping[str, Any]) -> None:
        self.vision = vision
        self.last: tuple[bool, int] | None = None
        self._choice = choice
        self._number = number
        self._pixels = PixelConverter(described)
        self._processed = LRUCache(_CACHE_BYTES)
        self._is_checked = False

    def of_images(self, images: list[Image], media: RowMedia) -> tuple[list[str], dict[str, Any]]:
        if not images:
            return [], {}
        digests: tuple[Hashable, ...] = tuple(map(image_digest, images))
        done = self._processed.get(digests, lambda: self._process(images), lambda each: each.n_bytes)
        self.last = done.is_encoded, torch.Size(done.shape).numel() // len(images)
        if not done.is_encoded:
            return done.texts, done.inputs
        files = [media.file_bytes(image, digest) for image, digest in zip(images, digests, strict=True)]
        encoded = Deferred("encoded", [self._number, done.shape, files], done.shape[0])
        return done.texts, {**done.inputs, "pixel_values": encoded}

    def _process(self, images: list[Image]) -> _ProcessedImages:
        texts, inputs = self.vision.of_images(images)
        values = inputs["pixel_values"]
        shape = list(values.shape)
        if (mask := inputs.get("pixel_attention_mask")) is not None and mask.numpy().all():
            inputs["pixel_attention_mask"] = Deferred("all_true", [list(mask.shape)], len(mask))
        is_small = values.numel() <= MAX_TILE_BYTES * len(images)
        if self._choice == "tiles" or (self._choice == "auto" and is_small):
            if tiles := self._pixels.to_tiles(values, patches_of_images(inputs)):
                inputs["pixel_values"] = Deferred("tiles", [self._number, shape, tiles], shape[0])
                return _ProcessedImages(texts, inputs, shape, False, values.numel() + _tensor_bytes(inputs))
            warnings.warn(
                "8 bits cannot hold some images' tiles exactly, so those stay encoded", stacklevel=1
            )
        self._check_processor_settings(images, values)
        inputs["pixel_values"] = None
        return _ProcessedImages(texts, inputs, shape, True, _tensor_bytes(inputs))

    def _check_processor_settings(self, images: list[Image], values: torch.Tensor) -> None:
        """Check once that the processor, as a reader rebuilds it from its settings, gives these values."""
        if not self._is_checked and not torch.equal(self._pixels.process(images, values.shape), values):
            raise StoreError(
                "the image processor's saved settings do not give its pixels: prepare with images='tiles'"
            )
        self._is_checked = True


def _tensor_bytes(inputs: Mapping[str, Any]) -> int:
    return sum(value.nbytes for value in inputs.values() if isinstance(value, torch.Tensor))


class RowVision:
    """Takes the place of a HuggingFaceTransform's `VisionInputs` for one row."""

    def __init__(
        self, vision: Any, of_images: Callable[[list[Image]], tuple[list[str], dict[str, Any]]]
    ) -> None:
        self._vision = vision
        self.of_images = of_images

    def __getattr__(self, name: str) -> Any:
        return getattr(self._vision, name)

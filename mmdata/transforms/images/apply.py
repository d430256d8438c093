"""Applying an image transform, which is any callable from a PIL image to an image."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from PIL.Image import Image

from mmdata.errors import Code, DataError, located
from mmdata.io.images import is_upright_rgb, load_image
from mmdata.transforms.images.generators import seeded_generators

ImageTransform: TypeAlias = Callable[[Any], Any]

_CHANNELS = (1, 3, 4)


def check_image_transform(transform: object) -> None:
    if isinstance(transform, type):
        raise DataError(f"{transform.__name__} is a class: pass {transform.__name__}(...) as image_transform")
    if not callable(transform):
        raise DataError(f"image_transform must be one callable, such as a Compose, not {transform!r:.80}")


def apply_image_transform(steps: Sequence[ImageTransform], image: Image, key: tuple[int, ...]) -> Image:
    """Run the steps on a copy of the image. What they draw from global generators depends only on `key`."""
    result = load_image(image)
    # A store keeps no metadata of an image that came from memory.
    result.info = {}
    with located(code=Code.IMAGE_TRANSFORM_FAILED), seeded_generators(key):
        for step in steps:
            result = step(result)
        return _as_image(result)


def _as_image(result: object) -> Image:
    if isinstance(result, torch.Tensor | np.ndarray):
        return load_image(_channels_last(result))
    if not isinstance(result, Image):
        raise DataError(f"the image transform must return an image, not a {type(result).__name__}")
    if 0 in result.size:
        raise DataError(f"the image transform gave an empty image, of {result.width} x {result.height}")
    return result if is_upright_rgb(result) else load_image(result)


def _channels_last(values: torch.Tensor | np.ndarray) -> np.ndarray:
    """Read a tensor as torchvision lays it out, and an array as Pillow does."""
    if values.dtype != (torch.uint8 if isinstance(values, torch.Tensor) else np.uint8):
        raise DataError(
            f"the image transform gave {values.dtype} values, and must give a PIL image or uint8. Leave out "
            "steps such as ToTensor and Normalize, since the model's processor scales the pixels"
        )
    pixels = values.numpy(force=True) if isinstance(values, torch.Tensor) else values
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    elif pixels.ndim == 3 and isinstance(values, torch.Tensor):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or pixels.shape[2] not in _CHANNELS or not pixels.size:
        raise DataError(
            f"the image transform gave the shape {list(values.shape)}. A tensor must be "
            "[channels, height, width], and an array [height, width, channels]"
        )
    return pixels[..., 0] if pixels.shape[2] == 1 else pixels

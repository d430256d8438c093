"""The steps of SmolVLM's and Idefics3's image processor, in a quicker memory layout.

The processor puts the channels first, where torch resizes at half the speed. It also pads its tiles into new
tensors, although they all have one size. Each step here is its own public method, so the pixels are the same.
"""

from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
import torch
from PIL.Image import Image

from mmdata.families.joining import allocate
from mmdata.families.layout import trial_rows

_CLASSES = ("Idefics3ImageProcessor", "SmolVLMImageProcessor", "Idefics3Processor", "SmolVLMProcessor")


def is_tiling(processor: Any) -> bool:
    """Whether it is one of these models' stock processors or image processors, and not a subclass."""
    return type(processor).__name__ in _CLASSES and type(processor).__module__.startswith("transformers.")


def gives_own_tiles(processor: Any) -> bool:
    """Whether `tile_images` can stand in for this image processor."""
    return is_tiling(processor) and passes_trial(
        lambda images: tile_images(processor, images)["pixel_values"],
        lambda images: processor([images], return_tensors="pt")["pixel_values"],
    )


def passes_trial(quick: Callable[[list[Image]], Any], own: Callable[[list[Image]], Any]) -> bool:
    """Whether both give the same for trial images, since another release may take other steps."""
    tall, wide = trial_rows()[-1]
    images = [tall, wide.resize((1100, 30))]  # Wider than a tile, so it can be split without a resize.
    try:
        return _is_same(quick(images), own(images))
    except Exception:  # Each release has its own kinds.
        return False


def _is_same(ours: Any, own: Any) -> bool:
    if isinstance(ours, torch.Tensor):
        return ours.dtype == own.dtype and torch.equal(ours, own)
    if isinstance(ours, dict):
        return ours.keys() == own.keys() and all(_is_same(ours[key], own[key]) for key in ours)
    return all(map(_is_same, ours, own)) if isinstance(ours, tuple) else bool(ours == own)


def tile_images(processor: Any, images: list[Image], as_uint8: bool = False) -> dict[str, Any]:
    """Return what the image processor gives for one row of RGB images, but with a boolean mask."""
    frames, rows, columns = zip(*(_tiles_of(processor, image) for image in images), strict=True)
    tiles = [tile for each in frames for tile in each[0]]
    values = allocate([1, len(tiles), *tiles[0].shape], torch.uint8 if as_uint8 else torch.float32)
    for out, tile in zip(values[0], tiles, strict=True):
        out.copy_(tile if as_uint8 else _normalized(processor, tile.contiguous()))
    outputs = {"pixel_values": values, "rows": [list(chain(*rows))], "cols": [list(chain(*columns))]}
    if processor.do_pad:
        outputs["pixel_attention_mask"] = torch.from_numpy(np.ones(values[:, :, 0].shape, bool))
    return outputs


def _tiles_of(processor: Any, image: Image) -> Any:
    """Return what `split_images` does: a batch of one image's tiles, with its numbers of rows and columns."""
    from transformers.image_utils import SizeDict

    side, resample = processor.max_image_size["longest_edge"], processor.resample
    pixels = torch.from_numpy(np.array(image)).unsqueeze(0).permute(0, 3, 1, 2)
    if processor.do_resize:
        pixels = processor.resize(pixels, SizeDict(**dict(processor.size)), resample=resample)
    if processor.do_image_splitting:
        pixels = processor.resize_for_vision_encoder(pixels, side, resample=resample)
    else:
        pixels = processor.resize(pixels, SizeDict(height=side, width=side), resample=resample)
    return processor.split_images(pixels, processor.max_image_size, resample=resample)


def _normalized(processor: Any, tile: torch.Tensor) -> Any:
    mean, std = (tuple(np.ravel(each).tolist()) for each in (processor.image_mean, processor.image_std))
    return processor.rescale_and_normalize(
        tile, processor.do_rescale, processor.rescale_factor, processor.do_normalize, mean, std
    )

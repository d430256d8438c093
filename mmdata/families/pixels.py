"""What a store must know of an image processor's pixels: their channels, and where a batch pads them."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from mmdata.families.layout import Rows

Inputs = Mapping[str, Any]
# Given a batch and the image processor's settings, it returns a mask that is true outside the padding.
RealPixels = Callable[[Inputs, Inputs], torch.Tensor | None]


def standalone_image_processor(processor: Any, rows: Rows, pixels: torch.Tensor) -> Any:
    """Copy the image processor with the settings that the processor passes in each call.

    Return None unless the copy turns the `rows` of images into these `pixels`.
    """
    images = copy.copy(processor.image_processor)
    for name, value in call_settings(processor).items():
        if hasattr(images, name) and bool(getattr(images, name)) | bool(value):
            setattr(images, name, value)
    if _model_of(type(images).__name__) == "Pixtral":
        side = processor.patch_size * getattr(processor, "spatial_merge_size", 1)
        images.patch_size = {"height": side, "width": side}
    return images if torch.equal(images(rows, return_tensors="pt")["pixel_values"], pixels) else None


def call_settings(processor: Any) -> dict[str, Any]:
    """Return the settings with which a processor overrules its image processor's own."""
    return dict(getattr(processor, "images_kwargs", {}))


def is_image_processor(class_name: str) -> bool:
    """Whether transformers lists the class, so that a store may name it."""
    from transformers.models.auto import image_processing_auto

    of_models = image_processing_auto.IMAGE_PROCESSOR_MAPPING_NAMES  # type: ignore[attr-defined]
    return any(class_name in back_ends.values() for back_ends in of_models.values())


def run_length(shape: Sequence[int]) -> int:
    """Return how many values in a row belong to one channel."""
    # Flat patches have the channel first, as Qwen's. Patches by image have it last, as Gemma 4's.
    return {2: shape[-1] // 3, 3: 1}.get(len(shape)) or shape[-2] * shape[-1]


def marks_padding(class_name: str, settings: Inputs) -> bool:
    """Whether `real_pixels` is known to find all the padding in this image processor's batches."""
    model = _model_of(class_name)
    if _PADDED.get(model) is _in_attention_mask:
        return bool(settings.get("do_pad"))
    return model in _PADDED or model in _UNPADDED


def real_pixels(class_name: str, settings: Inputs, batch: Inputs) -> torch.Tensor | None:
    """Return a mask that broadcasts to the batch's "pixel_values", or None if none of them is padding."""
    find = _PADDED.get(_model_of(class_name))
    return None if find is None else find(batch, settings)


def _model_of(class_name: str) -> str:
    return class_name.partition("ImageProcessor")[0]


def _in_attention_mask(batch: Inputs, settings: Inputs) -> torch.Tensor | None:
    mask: torch.Tensor | None = batch.get("pixel_attention_mask")
    return None if mask is None else mask.unsqueeze(-3)


def _in_image_sizes(batch: Inputs, settings: Inputs) -> torch.Tensor:
    sizes, (height, width) = batch["image_sizes"], batch["pixel_values"].shape[-2:]
    rows = torch.arange(height, device=sizes.device) < sizes[:, :1]
    columns = torch.arange(width, device=sizes.device) < sizes[:, 1:]
    mask: torch.Tensor = rows[:, None, :, None] & columns[:, None, None, :]
    return mask


def _in_tile_grid(batch: Inputs, settings: Inputs) -> torch.Tensor:
    """An image is a thumbnail and a grid of tiles. LLaVA-OneVision makes a grid only for a lone image."""
    from transformers.image_processing_utils import select_best_resolution

    sizes, (_, n_tiles, _, height, width) = batch["image_sizes"].tolist(), batch["pixel_values"].shape
    of_rows = batch["batch_num_images"].tolist() if "batch_num_images" in batch else [1] * len(sizes)
    grids = [select_best_resolution(size, settings["image_grid_pinpoints"]) for size in sizes]
    has_grid = [count == 1 for count in of_rows for _ in range(count)]
    counts = [1 + has * -(h // -height) * -(w // -width) for has, (h, w) in zip(has_grid, grids, strict=True)]
    return (torch.arange(n_tiles) < torch.tensor(counts)[:, None])[..., None, None, None]


def _in_position_ids(batch: Inputs, settings: Inputs) -> torch.Tensor:
    mask: torch.Tensor = batch["image_position_ids"][..., :1] >= 0
    return mask


# Padding is zero after normalisation, and so no uint8 value. Other processors' batches are read as floats.
_PADDED: dict[str, RealPixels] = {
    **dict.fromkeys(("Idefics3", "SmolVLM"), _in_attention_mask),
    **dict.fromkeys(("LlavaNext", "LlavaOnevision"), _in_tile_grid),
    "Pixtral": _in_image_sizes,
    "Gemma4": _in_position_ids,
}
_UNPADDED = ("CLIP", "Gemma3", "GotOcr2", "Llava", "Qwen2VL", "Siglip")

"""Batches for torchtune's Llama 3.2 Vision, whose text attends to the tiles of each image."""

from typing import Any

import torch

from mmdata.batching.padding import Batch, check_direction, pad_key, pad_tokens_and_labels
from mmdata.errors import DataError
from mmdata.messages.masks import IGNORE_INDEX


def padded_collate_tiled_images_and_mask(
    batch: Batch,
    padding_idx: int = 0,
    ignore_idx: int = IGNORE_INDEX,
    pad_direction: str = "right",
    pad_max_tiles: int | None = None,
    pad_max_images: int | None = None,
) -> dict[str, Any]:
    """Pad "tokens", the "images" and "aspect_ratio" of "encoder_input", and "encoder_mask".

    The mask has the shape (samples, tokens, images * tiles * tokens of a tile), with room for
    `pad_max_images` images if that is given. Padding on the left is for generation: it gives no "labels".
    """
    check_direction(pad_direction)
    if pad_direction == "right":
        output = pad_tokens_and_labels(batch, padding_idx, ignore_idx)
    else:
        output = {"tokens": pad_key(batch, "tokens", padding_idx, "left")}
    found = [
        ((row, place), *parts)
        for row, sample in enumerate(batch)
        for place, parts in enumerate(_images_of(sample))
    ]
    if not found:
        raise DataError("no sample of the batch has an image: use padded_collate_sft")
    n_images = max(place for (_, place), *_ in found) + 1
    n_tiles = _padded_size("pad_max_tiles", pad_max_tiles, max(len(tiles) for _, tiles, *_ in found))
    n_masks = _padded_size("pad_max_images", pad_max_images, n_images)
    _, tiles, ratio, mask = found[0]
    length = output["tokens"].shape[1]
    images = tiles.new_zeros(len(batch), n_images, n_tiles, *tiles.shape[1:])
    ratios = ratio.new_ones(len(batch), n_images, *ratio.shape)
    masks = mask.new_zeros(len(batch), length, n_masks, n_tiles * (mask.shape[1] // len(tiles)))
    for (row, place), tiles, ratio, mask in found:
        images[row, place, : len(tiles)] = tiles
        ratios[row, place] = ratio
        start = 0 if pad_direction == "right" else length - len(mask)
        masks[row, start : start + len(mask), place, : mask.shape[1]] = mask
    return output | {
        "encoder_input": {"images": images, "aspect_ratio": ratios},
        "encoder_mask": masks.flatten(2),
    }


def _images_of(sample: Any) -> list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]:
    if not (inputs := sample.get("encoder_input")):
        return []
    return list(zip(inputs["images"], inputs["aspect_ratio"], sample["encoder_mask"], strict=True))


def _padded_size(name: str, limit: int | None, needed: int) -> int:
    if limit is not None and limit < needed:
        raise DataError(f"{name} is {limit}, but the batch needs {needed}")
    return limit or needed

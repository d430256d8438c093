"""How the image inputs of several samples become those of a batch."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch

# What a frozen tower gives in place of the pixels. Some models add the second to their first layers' outputs.
FEATURES = "image_features"
DEEP_STACK = "image_deep_stack"
FEATURE_KEYS = (FEATURES, DEEP_STACK)
PIXEL_KEYS = ("pixel_values", "pixel_attention_mask")
# Unless they are concatenated, these have an axis for the rows of a batch, and then one for a row's images.
RANKS_IN_A_ROW = {"pixel_values": 4, "pixel_attention_mask": 3}


def concatenate(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """Concatenate along the first axis and zero-pad the others, as unequal numbers of tiles need."""
    shape = [max(sizes) for sizes in zip(*(tensor.shape[1:] for tensor in tensors), strict=True)]
    dtype = reduce(torch.promote_types, (tensor.dtype for tensor in tensors))
    is_padded = any(list(tensor.shape[1:]) != shape for tensor in tensors)
    joined = allocate([sum(map(len, tensors)), *shape], dtype, zeroed=is_padded)
    for place, tensor in zip(joined.split(list(map(len, tensors))), tensors, strict=True):
        place[tuple(map(slice, tensor.shape))] = tensor
    return joined


def allocate(shape: list[int], dtype: torch.dtype, *, zeroed: bool = False) -> torch.Tensor:
    """Allocate a tensor through NumPy, which asks for huge pages where torch does not."""
    # Page faults are most of the cost of stacking tiles.
    if not (n_bytes := math.prod(shape) * dtype.itemsize):
        return torch.zeros(shape, dtype=dtype)
    return torch.from_numpy((np.zeros if zeroed else np.empty)(n_bytes, np.uint8)).view(dtype).view(shape)


def patches_of_images(inputs: Mapping[str, Any]) -> list[int] | None:
    """Return how many rows of "pixel_values" each image has, if those rows are flat patches."""
    grids = inputs.get("image_grid_thw")
    return None if grids is None else torch.as_tensor(grids).prod(1).tolist()


def count_images(sample: Mapping[str, Any], prefix: str) -> int:
    """As the model's inputs count them: where SmolVLM splits an image, each tile is one."""
    if (grids := sample.get(f"{prefix}image_grid_thw")) is not None:
        return len(grids)
    if (pixels := sample.get(f"{prefix}pixel_values")) is not None:
        is_one_picture = getattr(pixels, "ndim", None) == 3 and f"{prefix}image_position_ids" not in sample
        return 1 if is_one_picture else len(pixels)
    inputs = sample.get(f"{prefix}encoder_input")
    return len(inputs.get("images", ())) if isinstance(inputs, Mapping) else 0

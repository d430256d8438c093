"""The "position_ids" of a batch of packs. A model starts a new sample wherever they do not rise by one."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from mmdata.errors import DataError
from mmdata.families.joining import FEATURES

Packs = Sequence[Sequence[Mapping[str, Any]]]
Layout = Callable[[Packs], torch.Tensor]


def plain_positions(packs: Packs) -> torch.Tensor:
    """Count each sample from 0. Padding stays at 0, so it cannot set off a model's long-context scaling."""
    return _rows(packs, lambda sample: torch.arange(len(sample["tokens"])))


def multi_axis_positions(packs: Packs) -> torch.Tensor:
    """Return Qwen-VL's positions, of shape (4, packs, tokens): plain, then time, height and width."""
    return torch.cat([plain_positions(packs)[None], _rows(packs, _time_height_width).permute(2, 0, 1)])


def wrapped_positions(packs: Packs) -> torch.Tensor:
    """Return Gemma's positions: each token's column, counted from the row's end in every other sample.

    The tokens of an image attend to each other. In a pack, sliding-window layers look up which image a token
    is part of by its position, not its column, so positions that restart would find another sample's images.
    These index the right column either way, and rotary attention depends only on their differences.
    """
    positions = plain_positions(packs)
    if not any(sample.keys() & {"pixel_values", FEATURES} for pack in packs for sample in pack):
        return positions
    n_columns = positions.shape[1]
    is_odd_sample = (positions == 0).cumsum(dim=1) % 2 == 0
    return torch.arange(n_columns) - n_columns * is_odd_sample


def _rows(packs: Packs, of_sample: Callable[[Mapping[str, Any]], torch.Tensor]) -> torch.Tensor:
    return pad_sequence([torch.cat(list(map(of_sample, pack))) for pack in packs], batch_first=True)


def _time_height_width(sample: Mapping[str, Any]) -> torch.Tensor:
    """Return three positions a token. Text advances on all axes, and an image spans its grid from there."""
    kinds = torch.as_tensor(sample.get("mm_token_type_ids", [0] * len(sample["tokens"]))).tolist()
    runs = [(kind, len(list(run))) for kind, run in groupby(kinds)]
    grids = torch.as_tensor(sample.get("image_grid_thw", [])).tolist()
    if [kind for kind, _ in runs if kind] != [1] * len(grids):
        raise DataError("a sample's 'mm_token_type_ids' must mark one image for each row of 'image_grid_thw'")
    parts, start = [], 0
    for kind, n_tokens in runs:
        places = _grid(grids.pop(0), n_tokens) if kind else torch.arange(n_tokens)[:, None].expand(-1, 3)
        parts.append(start + places)
        start += int(places.max()) + 1
    return torch.cat(parts)


def _grid(patches: Sequence[int], n_tokens: int) -> torch.Tensor:
    frames, height, width = patches
    # A token stands for a square of patches.
    side = max(math.isqrt(frames * height * width // n_tokens), 1)
    if frames != 1 or (height // side) * (width // side) != n_tokens:
        raise DataError(f"an image of {frames} x {height} x {width} patches cannot have {n_tokens} tokens")
    return torch.cartesian_prod(*map(torch.arange, (frames, height // side, width // side)))

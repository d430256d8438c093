"""The vision tower's output for a batch's tiles."""

from typing import Any

import torch
import xxhash
from torch import Tensor

from mmdata.store.columns import bytes_of

_MAX_CACHE_BYTES = 1 << 30


class ImageFeatures:
    """With `cache`, a tile that was seen before skips the tower, which must then be frozen."""

    def __init__(self, *, cache: bool) -> None:
        self._known: dict[bytes, Tensor] | None = {} if cache else None
        self._n_bytes = 0

    def __call__(self, model: Any, pixel_values: Tensor, pixel_attention_mask: Tensor | None) -> Tensor:
        """One row for each image token of the batch, in order."""
        if self._known is None:
            return torch.cat(model.get_image_features(pixel_values, pixel_attention_mask).pooler_output)
        tiles = pixel_values.flatten(0, 1)
        masks = [None] * len(tiles) if pixel_attention_mask is None else pixel_attention_mask.flatten(0, 1)
        # A tile of zeros is the batch's padding.
        real = [(tile, mask) for tile, mask in zip(tiles, masks, strict=True) if tile.any()]
        return torch.cat([self._of_tile(self._known, model, tile, mask) for tile, mask in real])

    def _of_tile(self, known: dict[bytes, Tensor], model: Any, tile: Tensor, mask: Tensor | None) -> Tensor:
        digest = xxhash.xxh3_128(bytes_of(tile.cpu().flatten()))
        if mask is not None:
            digest.update(bytes_of(mask.cpu().flatten()))
        if (features := known.get(digest.digest())) is None:
            with torch.no_grad():
                output = model.get_image_features(
                    tile[None, None], None if mask is None else mask[None, None]
                )
            (features,) = output.pooler_output
            if self._n_bytes < _MAX_CACHE_BYTES:
                known[digest.digest()] = features
                self._n_bytes += features.nbytes
        return features

"""The vision tower's output for tiles of pixels."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import torch
import xxhash
from torch import Tensor, nn

from mmdata.memmap.dense import bytes_of
from mmdata.models.freezing import PART_OF_MODULE, trains

_MAX_CACHE_BYTES = 1 << 30
# A GPU needs a batch to be busy. On a CPU, one tile's activations fit the cache and a batch's do not.
_TILES_AT_ONCE = {"cpu": 1, "cuda": 32}


class Tile(NamedTuple):
    pixels: Tensor
    mask: Tensor | None

    def digest(self) -> bytes:
        hashed = xxhash.xxh3_128(str(self.pixels.shape).encode())
        for tensor in self:
            if tensor is not None:
                hashed.update(bytes_of(tensor.cpu().flatten()))
        return hashed.digest()


def tower_modules(language_model: Any) -> dict[str, nn.Module]:
    """Return the vision tower and connector, by their names in a config. A text-only model has none."""
    found = ((path.rpartition(".")[2], module) for path, module in language_model.named_modules())
    return {PART_OF_MODULE[name]: module for name, module in found if name in PART_OF_MODULE}


def tower_trains(language_model: Any) -> bool:
    return any(map(trains, tower_modules(language_model).values()))


def real_tiles(pixel_values: Tensor, pixel_attention_mask: Tensor | None) -> list[Tile]:
    """Return a sample's or a batch's tiles without padding, which the model too takes to be all zeros."""
    tiles = pixel_values.reshape(-1, *pixel_values.shape[-3:])
    masks: Any = [None] * len(tiles)
    if pixel_attention_mask is not None:
        masks = pixel_attention_mask.reshape(len(tiles), *pixel_attention_mask.shape[-2:])
    is_real = tiles.flatten(1).any(dim=1).tolist()
    return [Tile(tile, mask) for tile, mask, keep in zip(tiles, masks, is_real, strict=True) if keep]


class TileCache:
    """Runs a frozen tower on the tiles that it has not seen before. What it keeps is on the host."""

    def __init__(self, language_model: Any) -> None:
        self._model = language_model
        self._known: dict[bytes, Tensor] = {}
        self._n_bytes = 0

    def __call__(self, tiles: Sequence[Tile], device: torch.device) -> list[Tensor]:
        digests = [tile.digest() for tile in tiles]
        new = {digest: tile for digest, tile in zip(digests, tiles, strict=True) if digest not in self._known}
        made = dict(zip(new, self._run_tower(list(new.values()), device), strict=True))
        features = [made[digest] if digest in made else self._known[digest] for digest in digests]
        if self._n_bytes < _MAX_CACHE_BYTES:
            self._known |= made
            self._n_bytes += sum(each.nbytes for each in made.values())
        return features

    @torch.no_grad()
    def _run_tower(self, tiles: list[Tile], device: torch.device) -> list[Tensor]:
        features: list[Tensor] = []
        size = _TILES_AT_ONCE.get(device.type, 1)
        for _, run in groupby(tiles, lambda tile: (tile.pixels.shape, tile.mask is None)):
            alike = list(run)
            for start in range(0, len(alike), size):
                pixels, masks = (
                    _stacked(each, device) for each in zip(*alike[start : start + size], strict=True)
                )
                features += torch.stack(self._model.get_image_features(pixels, masks).pooler_output).cpu()
        return features


def _stacked(tensors: Sequence[Any], device: torch.device) -> Tensor | None:
    return None if tensors[0] is None else torch.stack(list(tensors))[:, None].to(device)

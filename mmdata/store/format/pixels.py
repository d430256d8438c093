"""An image processor's output as uint8 pixels, and the processor itself as JSON."""

import importlib.util
import json
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from PIL.Image import Image

from mmdata.errors import StoreError
from mmdata.families.pixels import is_image_processor, marks_padding, real_pixels, run_length
from mmdata.families.tiling import gives_own_tiles, tile_images


def describe_processor(processor: Any) -> dict[str, Any]:
    return {
        "class": type(processor).__name__,
        "config": json.loads(processor.to_json_string()),
        "table": _table_of(processor).tolist(),
    }


def _table_of(processor: Any) -> torch.Tensor:
    """Ask the processor what each uint8 value of each channel becomes, since back ends round differently."""
    ramp: Any = torch.arange(256, dtype=torch.uint8).repeat(3, 1, 1)
    scale, mean, std = processor.rescale_factor, processor.image_mean, processor.image_std
    if hasattr(processor, "rescale_and_normalize"):
        mean, std = (tuple(each) if isinstance(each, list) else each for each in (mean, std))
        ramp = processor.rescale_and_normalize(
            ramp, processor.do_rescale, scale, processor.do_normalize, mean, std
        )
    else:
        ramp = processor.rescale(ramp.numpy(), scale) if processor.do_rescale else ramp.numpy()
        ramp = processor.normalize(ramp, mean, std) if processor.do_normalize else ramp
    return torch.as_tensor(ramp).float().reshape(3, 256)


def _size_of(tile: Any, shape: Sequence[int]) -> int:
    if isinstance(tile, list):
        return math.prod(shape[-3:])
    return tile if isinstance(tile, int) else int(tile.numel())


class PixelConverter:
    """Converts between uint8 pixels and the output of the processor that `describe_processor` described."""

    def __init__(self, described: Mapping[str, Any]) -> None:
        self.described = described
        self.table = torch.tensor(described["table"], dtype=torch.float32).reshape(3, 256)

    @property
    def marks_padding(self) -> bool:
        """Whether a batch tells its padding from black pixels."""
        return marks_padding(self.described["class"], self.described["config"])

    def to_tiles(self, values: torch.Tensor, lengths: Sequence[int] | None = None) -> list[Any] | None:
        """Return the uint8 pixels of each tile, or of each run of `lengths` patches.

        A tile of padding gives its size, and one with padding below and on its right gives
        `[pixels, height, width]`. Return None unless `from_tiles` gives the values back bit for bit.
        """
        run = run_length(values.shape)
        if values.dtype != torch.float32 or not run or values.numel() % (3 * run):
            return None
        runs_in_a_tile = values[0].numel() // 3 if values.ndim == 3 else 1
        pieces = values.reshape(-1, 3, run).split(list(lengths) if lengths else runs_in_a_tile)
        tiles = [self._to_tile(piece, values.shape) for piece in pieces]
        restored = self.from_tiles(tiles, values.shape)
        return tiles if torch.equal(restored.view(torch.int32), values.view(torch.int32)) else None

    def _to_tile(self, values: torch.Tensor, shape: Sequence[int]) -> Any:
        if not values.any():
            return values.numel()
        if len(shape) < 4 or values[0, :, -1].any() or (self.table == 0).any(dim=1).all():
            return self._to_uint8(values)
        picture = values.view(3, *shape[-2:])
        height, width = (int(each.max()) + 1 for each in picture.any(dim=0).nonzero(as_tuple=True))
        return [self._to_uint8(picture[:, :height, :width].reshape(1, 3, -1)), height, width]

    def _to_uint8(self, values: torch.Tensor) -> torch.Tensor:
        black, white = self.table[:, :1], self.table[:, -1:]
        return (values - black).mul_(255 / (white - black)).round_().clamp_(0, 255).to(torch.uint8)

    def from_tiles(self, tiles: Sequence[Any], shape: Sequence[int], as_uint8: bool = False) -> torch.Tensor:
        sizes = [_size_of(tile, shape) for tile in tiles]
        if sum(sizes) != math.prod(shape):
            raise ValueError(f"the tiles do not fill the shape {list(shape)}")
        # NumPy asks Linux for huge pages and torch does not. Page faults are most of the cost of many tiles.
        values = np.empty(shape, np.uint8 if as_uint8 else np.float32)
        layout = (-1, 3, run_length(shape))
        for tile, size, stop in zip(tiles, sizes, accumulate(sizes), strict=True):
            out = values.ravel()[stop - size : stop]
            if isinstance(tile, int):
                out[:] = 0
            elif isinstance(tile, list):
                pixels, height, width = tile
                out[:] = 0
                picture = self.from_tiles([pixels], (1, 3, height, width), as_uint8)
                out.reshape(shape[-3:])[:, :height, :width] = picture[0].numpy()
            elif tile.dtype != torch.uint8:
                raise ValueError(f"a tile holds {tile.dtype}")
            elif as_uint8:
                out[:] = tile.numpy().ravel()
            else:
                self._fill(tile.numpy().reshape(layout), out.reshape(layout))
        return torch.from_numpy(values)

    def _fill(self, pixels: np.ndarray, out: np.ndarray) -> None:
        from mmdata.store.format.pixel_kernels import look_up, standardize

        if self._mean_and_std is None or pixels.shape[2] == 1:
            look_up(pixels, self.table.numpy(), out)
        else:
            standardize(pixels, self._mean_and_std, out)

    @cached_property
    def _mean_and_std(self) -> np.ndarray | None:
        """Each channel's, on the scale of uint8, if `(pixel - mean) / std` gives the table bit for bit."""
        config = self.described["config"]
        try:
            given = [torch.tensor(config[key]).float().expand(3) for key in ("image_mean", "image_std")]
            both = torch.stack(given, dim=1) * (1 / config["rescale_factor"])
        except (LookupError, TypeError, RuntimeError, ZeroDivisionError):
            return None
        table = (torch.arange(256, dtype=torch.float32) - both[:, :1]) / both[:, 1:]
        return both.numpy() if torch.equal(table.view(torch.int32), self.table.view(torch.int32)) else None

    def process(self, images: list[Image], shape: Sequence[int], as_uint8: bool = False) -> torch.Tensor:
        values: torch.Tensor = self.outputs(images, as_uint8)["pixel_values"]
        if tuple(values.shape) not in (tuple(shape), (1, *shape)):
            raise StoreError(
                f"the image processor gives pixels of shape {list(values.shape)}, but gave {list(shape)} "
                "when the store was prepared: prepare it again with this version of transformers"
            )
        return (values.to(torch.uint8) if as_uint8 else values).reshape(*shape)

    def outputs(self, images: list[Image], as_uint8: bool = False) -> dict[str, Any]:
        """Return all that the image processor gives for these RGB images, as one row."""
        if self._can_tile:
            return tile_images(self._processor, images, as_uint8)
        options = {"do_rescale": False, "do_normalize": False} if as_uint8 else {}
        return dict(self._processor([images], return_tensors="pt", **options))

    @cached_property
    def _can_tile(self) -> bool:
        return gives_own_tiles(self._processor)

    @cached_property
    def _processor(self) -> Any:
        import transformers

        name = self.described["class"]
        if not is_image_processor(name):
            raise StoreError(f"a store cannot run a {name} on encoded images: prepare with images='tiles'")
        # Without this check, transformers would take the other back end, whose pixels differ.
        if not name.endswith("Pil") and importlib.util.find_spec("torchvision") is None:
            raise StoreError(f"the store's images are processed by {name}, which needs torchvision")
        return getattr(transformers, name).from_dict(dict(self.described["config"]))

    def normalize(self, pixels: torch.Tensor, batch: Mapping[str, Any]) -> torch.Tensor:
        """Turn a batch's uint8 pixels into values, on their device. Its padding becomes zeros."""
        mask = real_pixels(self.described["class"], self.described["config"], batch)
        on_cpu = pixels.device.type == "cpu"
        values = self.from_tiles([pixels], pixels.shape) if on_cpu else self._gather(pixels)
        # Only on the CPU can the mask be looked at without waiting for a device.
        if mask is None or (on_cpu and mask.numpy(force=True).all()):
            return values
        return values.masked_fill_(mask.to(pixels.device).logical_not(), 0)

    def _gather(self, pixels: torch.Tensor) -> torch.Tensor:
        starts = torch.arange(0, 768, 256, dtype=torch.int32, device=pixels.device)[:, None]
        places = pixels.reshape(-1, 3, run_length(pixels.shape)) + starts
        table = self.table.to(pixels.device, non_blocking=True)
        return table.flatten().index_select(0, places.flatten()).view(pixels.shape)

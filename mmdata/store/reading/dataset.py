"""Reading a store."""

import copy
import os
import threading
import weakref
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal, Self

import torch
from torch.utils.data import Dataset

from mmdata.datasets.epoch import HasEpoch
from mmdata.datasets.sample import Sample, checked_index
from mmdata.datasets.sizes import SIZE_NAMES
from mmdata.errors import Code, DataError, StoreError, located
from mmdata.local_paths import refuse_url
from mmdata.reprs import counted
from mmdata.store.format.bucket import Bucket
from mmdata.store.format.manifest import SHARDS, hold
from mmdata.store.format.shards import Shard
from mmdata.store.reading.restoring import Restorer
from mmdata.transforms.images.apply import ImageTransform
from mmdata.transforms.meshes.compose import MeshTransform

# For all the stores of a process. A shard takes up to about twenty memory maps, and Linux allows 65,530.
_MAX_OPEN_SHARDS = 1024
_readers: "weakref.WeakSet[PreparedDataset]" = weakref.WeakSet()
_readers_lock = threading.Lock()
os.register_at_fork(
    before=_readers_lock.acquire, after_in_parent=_readers_lock.release, after_in_child=_readers_lock.release
)


class PreparedDataset(HasEpoch, Dataset[Sample]):
    """The samples that `prepare` stored at `path`. Each read gives new objects, which are safe to edit.

    Args:
        mesh_transform: The dataset's mesh transform again, if steps of your own come at or after its first
            random step. For a store of several such datasets, a list of their transforms.
        image_transform: The dataset's image transform again, if it has one. For a store of several datasets
            with different ones, a list of them in order.
        pixels: "uint8" gives "pixel_values" at a quarter of the size, for `normalize` to finish.
    """

    # For readers that an earlier release pickled.
    image_transform: ImageTransform | Sequence[ImageTransform] | None = None

    def __init__(
        self,
        path: str | os.PathLike[str] | Bucket,
        storage_options: Mapping[str, Any] | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_bytes: int | None = None,
        *,
        mesh_transform: MeshTransform | Sequence[MeshTransform] | None = None,
        image_transform: ImageTransform | Sequence[ImageTransform] | None = None,
        pixels: Literal["float", "uint8"] = "float",
    ) -> None:
        refuse_url(str(path), "the store")
        super().__init__()
        self.path = Path(str(path)).expanduser().absolute()
        self._lease = hold(self.path)
        self.mesh_transform = mesh_transform
        self.image_transform = image_transform
        self._pixels = pixels
        self._open()
        for number in range(len(self._entries)):
            self._folder(number)

    def _open(self) -> None:
        if self._pixels not in ("float", "uint8"):
            raise DataError(f"pixels must be 'float' or 'uint8', not {self._pixels!r}")
        self.manifest = manifest = self._lease.manifest
        self._entries = manifest.shards
        self._starts = [0, *accumulate(entry.samples for entry in self._entries)]
        self._open_shards: dict[int, Shard] = {}
        with located(file=self.path):
            self._restorer = Restorer(
                manifest.contents, self.mesh_transform, self.image_transform, self._pixels, self.path
            )
        with _readers_lock:
            _readers.add(self)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Sample:
        return self.read(index)

    def read(self, index: int, wanted: Callable[[Any], bool] | None = None) -> Sample:
        """Read a sample with only the keys for which `wanted(key)` is true. The others are not decoded."""
        index = checked_index(index, len(self))
        number = bisect_right(self._starts, index) - 1
        offset = self._entries[number].row_offset
        restore = partial(self._restorer.restore, epoch=self.epoch, row_offset=offset, made={})
        return self._shard(number).read(index - self._starts[number], restore, wanted)

    @property
    def is_remote(self) -> bool:
        """Whether the shards come from a URL."""
        return isinstance(self.path, Bucket)

    @property
    def random(self) -> bool:
        """Whether samples change with the epoch."""
        return bool(self._restorer.transforms) or "image_transforms" in self.manifest.contents

    @property
    def lengths(self) -> torch.Tensor:
        """The number of tokens of each sample, found without reading the samples."""
        return _joined([self._shard(number).lengths.clone() for number in range(len(self._entries))])

    @property
    def sizes(self) -> dict[str, torch.Tensor]:
        """Each sample's "tokens", "images" and "mesh_points". A random mesh counts at its largest."""
        of_shards = [self._shard(number).sizes() for number in range(len(self._entries))]
        return {key: _joined([sizes[key] for sizes in of_shards]) for key in SIZE_NAMES}

    def with_pixels(self, pixels: Literal["float", "uint8"]) -> Self:
        """A reader of the same samples and epoch, which gives its pixels in this form."""
        reader = copy.copy(self)
        reader._pixels = pixels
        reader._open()
        return reader

    def normalize(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Turn uint8 "pixel_values" into the model's input, on their device. Other batches pass unchanged."""
        uint8_pixels = batch.get("pixel_values")
        if uint8_pixels is None or uint8_pixels.dtype != torch.uint8:
            return dict(batch)
        values = self._restorer.uint8_converter().normalize(uint8_pixels, batch)
        return {**batch, "pixel_values": values}

    def _folder(self, number: int) -> Path:
        folder = self.path / SHARDS / self._entries[number].name
        if not folder.is_dir():
            reason = "the shard is missing: the store is damaged, or was replaced while open"
            raise StoreError(reason, file=folder, code=Code.MISSING_SHARD)
        return folder

    def _shard(self, number: int) -> Shard:
        # Taken out and put back, so that the dict stays in the order of last use.
        with _readers_lock:
            if (shard := self._open_shards.pop(number, None)) is not None:
                self._open_shards[number] = shard
                return shard
        shard = Shard(self._folder(number), self._entries[number].samples)
        with _readers_lock:
            self._open_shards[number] = shard
            # Close the oldest shards of the readers that have the most open.
            of_readers = [reader._open_shards for reader in _readers]
            for _ in range(sum(map(len, of_readers)) - _MAX_OPEN_SHARDS):
                fullest = max(of_readers, key=len)
                del fullest[next(iter(fullest))]
        return shard

    def __getstate__(self) -> dict[str, Any]:
        opened = ("manifest", "_entries", "_starts", "_open_shards", "_restorer")
        return {name: value for name, value in vars(self).items() if name not in opened}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    def __repr__(self) -> str:
        return f"PreparedDataset({str(self.path)!r}, {counted(len(self), 'sample')})"


def _joined(parts: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat([torch.empty(0, dtype=torch.int64), *parts])

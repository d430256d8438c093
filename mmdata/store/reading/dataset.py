"""Reading a store."""

import copy
import os
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal, Self

import torch
from torch.utils.data import Dataset

from mmdata.datasets.epoch import HasEpoch, whole_number
from mmdata.datasets.sample import Sample, checked_index
from mmdata.datasets.sharded import Sharded
from mmdata.datasets.sizes import SIZE_NAMES
from mmdata.errors import Code, DataError, StoreError, located
from mmdata.local_paths import cache_folder
from mmdata.reprs import counted
from mmdata.store.format.archives import SUFFIX
from mmdata.store.format.bucket import Bucket, locate
from mmdata.store.format.manifest import SHARDS, Manifest, hold
from mmdata.store.format.shards import Shard
from mmdata.store.reading.cache import ShardCache
from mmdata.store.reading.downloads import ShardSource, download_manifest
from mmdata.store.reading.fetching import CachedShard, Fetcher
from mmdata.store.reading.mapped_shards import MAPPED_SHARDS
from mmdata.store.reading.restoring import Restorer
from mmdata.transforms.images.apply import ImageTransform
from mmdata.transforms.meshes.compose import MeshTransform

_SHARDS_AHEAD_IN_ORDER = 4


class PreparedDataset(HasEpoch, Sharded, Dataset[Sample]):
    """The samples that `prepare` stored at `path`. Each read gives new objects, which are safe to edit.

    Args:
        path: A folder, or an fsspec URL such as "s3://bucket/store".
        storage_options: For the URL's file system, such as its endpoint and credentials.
        cache_dir: The local folder that a URL's shards are fetched into. By default `MMDATA_CACHE_DIR`, or
            else "mmdata" in the user's cache folder.
        cache_bytes: The most that the shards in it may take. By default `MMDATA_CACHE_BYTES`, or else half
            of the disk's free space.
        mesh_transform: The dataset's mesh transform again, if steps of your own come at or after its first
            random step. For a store of several such datasets, a list of their transforms.
        image_transform: The dataset's image transform again, if it has one. For a store of several datasets
            with different ones, a list of them in order.
        pixels: "uint8" gives "pixel_values" at a quarter of the size, for `normalize` to finish.
    """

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
        super().__init__()
        self.path = path if isinstance(path, Bucket) else locate(path, storage_options)
        self.cache_dir = None if cache_dir is None else cache_folder(cache_dir)
        self._cache_bytes = None if cache_bytes is None else whole_number("cache_bytes", cache_bytes, least=1)
        if isinstance(self.path, Bucket):
            # `prepare` keeps a bucket's replaced shards for some days, in place of a lease.
            self._remote_manifest = download_manifest(self.path)
            self._source: ShardSource | None = ShardSource(self.path)
        else:
            self._lease = hold(self.path)
            self._source = _archives_in(self.path, self._lease.manifest)
        self.mesh_transform = mesh_transform
        self.image_transform = image_transform
        self._pixels = pixels
        self._open()

    def _open(self, fetcher: Fetcher | None = None) -> None:
        if self._pixels not in ("float", "uint8"):
            raise DataError(f"pixels must be 'float' or 'uint8', not {self._pixels!r}")
        self.manifest = manifest = self._remote_manifest if self.is_remote else self._lease.manifest
        self._entries = manifest.shards
        if fetcher is None and self._source is not None:
            fetcher = Fetcher(self._source, ShardCache(self.cache_dir, self._cache_bytes), self._entries)
        self._fetcher = fetcher
        self._last_index: int | None = None
        self._last_change: int | None = None
        self._starts = [0, *accumulate(entry.samples for entry in self._entries)]
        self._open_shards: dict[int, Shard] = {}
        with located(file=str(self.path)):
            self._restorer = Restorer(
                manifest.contents, self.mesh_transform, self.image_transform, self._pixels, str(self.path)
            )

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Sample:
        return self.read(index)

    def read(self, index: int, wanted: Callable[[Any], bool] | None = None) -> Sample:
        """Read a sample with only the keys for which `wanted(key)` is true. The others are not decoded."""
        index = checked_index(index, len(self))
        number = bisect_right(self._starts, index) - 1
        entry, position = self._entries[number], index - self._starts[number]
        if self._fetcher is not None:
            self._fetcher.note_read(entry, position)
            # A pass in order needs no sampler to name its next shards.
            if position == 0 and self._last_index == index - 1:
                self.fetch_ahead(range(len(self._entries))[number : number + 1 + _SHARDS_AHEAD_IN_ORDER])
            self._last_index = index
        restore = partial(self._restorer.restore, epoch=self.epoch, row_offset=entry.row_offset, made={})
        return self._shard(number).read(position, restore, wanted)

    @property
    def shard_lengths(self) -> list[int]:
        """The number of samples in each shard."""
        return [entry.samples for entry in self._entries]

    @property
    def shard_names(self) -> list[str]:
        """The checksum of each shard."""
        return [entry.name for entry in self._entries]

    @property
    def uses_cache(self) -> bool:
        """Whether shards are fetched into `cache_dir`: from a URL, or from a downloaded store's archives."""
        return self._fetcher is not None

    def fetch_ahead(self, shards: Sequence[int], share: float = 1) -> None:
        """Keep or start to fetch the first of these shards, as far as they fit this share of the cache."""
        if self._fetcher is not None:
            self._fetcher.fetch_ahead([self._entries[number] for number in shards], share)
            self._close_evicted(self._fetcher.cache)

    def check_cached(self, shards: Sequence[int]) -> None:
        """Check the cache's copies of these shards again, so that a damaged one is fetched anew."""
        if self._fetcher is not None:
            self._fetcher.check_cached(self._entries[number] for number in shards)
            self._close_evicted(self._fetcher.cache)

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
        return _joined([sizes[0] for sizes in self._saved_sizes()])

    @property
    def sizes(self) -> dict[str, torch.Tensor]:
        """Each sample's "tokens", "images" and "mesh_points". A random mesh counts at its largest."""
        of_shards = [
            sizes if len(sizes) == len(SIZE_NAMES) else list(self._shard(number).sizes().values())
            for number, sizes in enumerate(self._saved_sizes())
        ]
        return {key: _joined([sizes[n] for sizes in of_shards]) for n, key in enumerate(SIZE_NAMES)}

    def _saved_sizes(self) -> list[list[torch.Tensor]]:
        if self._fetcher is None:
            return [self._shard(number).saved_sizes() for number in range(len(self._entries))]
        by_name = self._fetcher.sizes(self._entries)
        return [by_name[entry.name] for entry in self._entries]

    def with_pixels(self, pixels: Literal["float", "uint8"]) -> Self:
        """A reader of the same samples and epoch, which gives its pixels in this form."""
        reader = copy.copy(self)
        reader._pixels = pixels
        reader._open(self._fetcher)
        return reader

    def normalize(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Turn uint8 "pixel_values" into the model's input, on their device. Other batches pass unchanged."""
        uint8_pixels = batch.get("pixel_values")
        if uint8_pixels is None or uint8_pixels.dtype != torch.uint8:
            return dict(batch)
        values = self._restorer.uint8_converter().normalize(uint8_pixels, batch)
        return {**batch, "pixel_values": values}

    def _shard(self, number: int) -> Shard:
        if (shard := self._open_shards.get(number)) is not None and not shard.is_worth_mapping:
            return shard
        entry = self._entries[number]
        if self._fetcher is None:
            shard = Shard(_folder(Path(str(self.path)), entry.name), entry.samples)
        else:
            shard = self._fetcher.open(entry)
            self._close_evicted(self._fetcher.cache)
        self._open_shards[number] = shard
        MAPPED_SHARDS.add(shard)
        return shard

    def _close_evicted(self, cache: ShardCache) -> None:
        """A deleted file takes its space for as long as any reader has it mapped."""
        if (change := cache.last_change()) != self._last_change:
            self._last_change = change
            for shard in MAPPED_SHARDS.listed():
                if isinstance(shard, CachedShard):
                    shard.close_if_evicted()

    def __getstate__(self) -> dict[str, Any]:
        opened = ("manifest", "_entries", "_starts", "_open_shards", "_restorer", "_fetcher")
        return {name: value for name, value in vars(self).items() if name not in opened}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    def __repr__(self) -> str:
        return f"PreparedDataset({str(self.path)!r}, {counted(len(self), 'sample')})"


def _archives_in(store: Path, manifest: Manifest) -> ShardSource | None:
    """A store that was downloaded from a bucket has archives, which are unpacked into the cache."""
    for name in (entry.name for entry in manifest.shards):
        if not (store / SHARDS / name).is_dir() and (store / SHARDS / f"{name}{SUFFIX}").is_file():
            return ShardSource(Bucket(f"file://{store}"))
        _folder(store, name)
    return None


def _folder(store: Path, name: str) -> Path:
    if not (folder := store / SHARDS / name).is_dir():
        reason = "the shard is missing: the store is damaged, or was replaced while open"
        raise StoreError(reason, file=folder, code=Code.MISSING_SHARD)
    return folder


def _joined(parts: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat([torch.empty(0, dtype=torch.int64), *parts])

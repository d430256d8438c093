"""A store's samples with the frozen vision tower's output in place of their pixels."""

import json
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import torch
import transformers
import xxhash
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from transformers import TrainingArguments

from mmdata.datasets.sample import Sample, checked_index
from mmdata.memmap.dense import bytes_of
from mmdata.models.image_features import Tile, TileCache, real_tiles, tower_modules
from mmdata.progress import progress
from mmdata.store.format.features import FeaturePart, plan_parts
from mmdata.store.format.shards import Shard
from mmdata.store.reading.dataset import PreparedDataset
from mmdata.training.ranks import Ranks

_PIXEL_KEYS = ("pixel_values", "pixel_attention_mask")
_ROWS_AT_ONCE = 8
# A part takes seven memory maps, and the store's own shards need their share of the 65,530.
_MAX_OPEN_PARTS = 2048


class FeatureDataset(Dataset[Sample]):
    """A store's samples with "image_features" in place of their pixels, which are never read."""

    def __init__(self, stored: PreparedDataset, parts: Sequence[FeaturePart]) -> None:
        self._stored = stored
        self._parts = parts
        self._starts = [part.rows.start for part in parts]
        self._open: dict[int, Shard] = {}

    @property
    def sizes(self) -> dict[str, Tensor]:
        """The store's sizes. Without them, packs and length grouping would read every sample."""
        return self._stored.sizes

    def set_epoch(self, epoch: int) -> None:
        self._stored.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self._stored)

    def __getitem__(self, index: int) -> Sample:
        index = checked_index(index, len(self))
        sample = self._stored.read(index, lambda key: key not in _PIXEL_KEYS)
        number = bisect_right(self._starts, index) - 1
        if number >= 0 and index in (rows := self._parts[number].rows):
            tiles = self._shard(number).read(index - rows.start)["tiles"]
            return sample | {"image_features": torch.cat(tiles)} if tiles else sample
        return sample

    def _shard(self, number: int) -> Shard:
        if number not in self._open:
            if len(self._open) == _MAX_OPEN_PARTS:
                self._open.popitem()
            self._open[number] = self._parts[number].open()
        return self._open[number]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_open": {}}


def with_image_features(
    stored: PreparedDataset, language_model: Any, arguments: TrainingArguments, ranks: Ranks
) -> FeatureDataset:
    """Compute the features that the store lacks, shared out over the ranks, and return its samples."""
    precision = torch.bfloat16 if arguments.bf16 else torch.float16 if arguments.fp16 else None
    manifest = stored.manifest
    processors = manifest.contents.get("image_processors")
    key = ranks.on_main(lambda: _cache_key(language_model, precision, processors))
    parts = list(plan_parts(stored.path, manifest.shards, stored.sizes["images"].tolist(), key))
    missing = ranks.on_main(lambda: list({part.folder: part for part in parts if not part.saved()}.values()))
    own = missing[ranks.index :: ranks.count]
    with torch.autocast(arguments.device.type, precision, enabled=precision is not None):
        ranks.on_each(lambda: _compute_parts(own, stored, language_model, arguments))
    return FeatureDataset(stored, parts)


def _cache_key(language_model: Any, precision: torch.dtype | None, processors: object) -> str:
    """Hash everything but the samples that shapes the features: settings, precision and tower weights."""
    config = language_model.config
    settings = [config.vision_config.to_dict(), config.scale_factor, processors, transformers.__version__]
    hashed = xxhash.xxh3_128(json.dumps([settings, precision], sort_keys=True, default=str).encode())
    for module in tower_modules(language_model).values():
        for name, weights in module.state_dict().items():
            hashed.update(f"{name} {weights.dtype} {list(weights.shape)}".encode())
            hashed.update(bytes_of(weights.cpu().flatten()))
    return hashed.hexdigest()


def _compute_parts(
    parts: list[FeaturePart], stored: PreparedDataset, language_model: Any, arguments: TrainingArguments
) -> None:
    if not parts:
        return
    for module in tower_modules(language_model).values():
        module.to(arguments.device).eval()
    rows = [row for part in parts for row in part.rows]
    cache = TileCache(language_model)
    loader = DataLoader(
        _TileDataset(stored),
        batch_size=_ROWS_AT_ONCE,
        sampler=rows,
        collate_fn=list,
        num_workers=arguments.dataloader_num_workers,
        # A run must get the same random numbers whether or not it finds the features made.
        generator=torch.Generator(),
    )

    def features_of_rows(advance: Callable[[int], None]) -> Iterator[list[Tensor]]:
        for tiles_of_rows in loader:
            features = iter(cache([tile for tiles in tiles_of_rows for tile in tiles], arguments.device))
            for tiles in tiles_of_rows:
                advance(1)
                yield [next(features) for _ in tiles]

    with progress("Running the vision tower on samples", len(rows)) as advance:
        features = features_of_rows(advance)
        for part in parts:
            part.save(islice(features, len(part.rows)))


class _TileDataset(Dataset[list[Tile]]):
    def __init__(self, stored: PreparedDataset) -> None:
        self._stored = stored

    def __getitem__(self, index: int) -> list[Tile]:
        sample = self._stored.read(index, lambda key: key in _PIXEL_KEYS)
        pixels, mask = (
            None if sample.get(key) is None else torch.as_tensor(sample[key]) for key in _PIXEL_KEYS
        )
        return [] if pixels is None else real_tiles(pixels, mask)

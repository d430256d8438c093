"""The features of a store's images or meshes, kept beside its shards or in a cache."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mmdata.store.format.manifest import FEATURES, SHARD_NAME, ShardEntry
from mmdata.store.format.shards import Shard, ShardWriter

# A part is built in memory, and a kill loses at most one. This is 128 MB in float32, without a deep stack.
_VALUES_IN_A_PART = 1 << 25

# Each image's features under "images", or one tensor under "mesh_features". A pair has them for each side.
RowFeatures = dict[str, Any]


class FeaturePart(NamedTuple):
    """The features of the store's samples in `rows`. `folder` holds them as one shard, once they are made."""

    folder: Path
    rows: range

    def saved(self) -> Path | None:
        return min((path for path in self.folder.glob("*") if SHARD_NAME.fullmatch(path.name)), default=None)

    def save(self, features_of_rows: Iterable[RowFeatures]) -> None:
        """Each image's features stay tensors of their own, so that the shard keeps a repeated one once."""
        writer = ShardWriter()
        for features in features_of_rows:
            writer.add(features)
        writer.save(self.folder)

    def entry(self, saved: Path) -> ShardEntry:
        return ShardEntry(saved.name, len(self.rows))

    def open(self) -> Shard:
        return Shard(self.saved() or self.folder, len(self.rows))


def plan_parts(
    root: Path, shards: Sequence[ShardEntry], n_values: list[int], keys: Sequence[str]
) -> Iterator[FeaturePart]:
    """Split each shard's rows into parts, which lie under the shard's name, a hash of its samples.

    `root` is the store or a cache. `n_values` bounds the size of each row's features, and is 0 for a row that
    has none. Each shard has a key, which must not depend on other shards, since those may be edited.
    """
    first = 0
    for shard, key in zip(shards, keys, strict=True):
        for start, stop in _runs(n_values[first : first + shard.samples]):
            yield FeaturePart(
                root / FEATURES / shard.name / key / f"{start}-{stop}", range(first + start, first + stop)
            )
        first += shard.samples


def _runs(n_values: list[int]) -> Iterator[tuple[int, int]]:
    start = total = 0
    for stop, count in enumerate(n_values, 1):
        total += count
        if total >= _VALUES_IN_A_PART or stop == len(n_values):
            if total:
                yield start, stop
            start, total = stop, 0


def saved_parts(store: Path, shard: ShardEntry) -> Iterator[tuple[Path, ShardEntry]]:
    """Yield the folder and entry of each part that was made from this shard, by any model."""
    for folder in sorted((store / FEATURES / shard.name).glob("*/*-*/*")):
        start, _, stop = folder.parent.name.partition("-")
        if SHARD_NAME.fullmatch(folder.name) and start.isdecimal() and stop.isdecimal():
            yield folder, ShardEntry(folder.name, int(stop) - int(start))

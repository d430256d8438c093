"""Writing a store."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sized
from typing import Any, Protocol

from mmdata.errors import DataError, located
from mmdata.memmap.atomic import replace_folder
from mmdata.progress import with_progress
from mmdata.store.dataset import PreparedDataset
from mmdata.store.manifest import MANIFEST, SHARDS, Manifest, is_manifest
from mmdata.store.shards import ShardWriter
from mmdata.transforms.compose import is_random


class Samples(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Mapping[str, Any]: ...


def prepare(
    dataset: Samples, path: str | os.PathLike[str], *, shard_bytes: int = 256 << 20
) -> PreparedDataset:
    """Build every sample once, store them at `path`, and open the store.

    An earlier store there is replaced only when the new one is whole. A shard is written once it reaches
    `shard_bytes`, and writing takes about twice that much memory.
    """
    if not isinstance(dataset, Sized):
        raise DataError("prepare reads samples by index: build the dataset without streaming=True")
    if is_random(getattr(dataset, "mesh_transform", None)):
        warnings.warn(
            "the mesh transform is random, and the store keeps one draw for every epoch. If that is meant, "
            "give the transform a seed; for fresh draws, train on the dataset itself",
            stacklevel=2,
        )
    with replace_folder(path, is_ours=lambda old: is_manifest(old / MANIFEST)) as folder:
        shards = [shard.save(folder / SHARDS) for shard in _full_shards(dataset, shard_bytes)]
        (folder / MANIFEST).write_bytes(Manifest(shards, {}, None).to_json())
    return PreparedDataset(path)


def _full_shards(dataset: Samples, shard_bytes: int) -> Iterator[ShardWriter]:
    shard = ShardWriter()
    n_cut = 0
    for index in with_progress(range(len(dataset)), "Preparing samples"):
        sample = dataset[index]
        with located(row=index):
            shard.add(sample)
        n_cut += bool(sample.get("cut_tokens"))
        if shard.n_bytes >= shard_bytes:
            yield shard
            shard = ShardWriter()
    if len(shard):
        yield shard
    if n_cut:
        warnings.warn(f"{n_cut} of {len(dataset)} samples were cut to max_seq_len", stacklevel=1)

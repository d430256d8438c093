"""A run of samples, saved as one tensor tree."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import xxhash
from tensordict import TensorDict

from mmdata.errors import DataError, StoreError, located
from mmdata.memmap.load import load_memmap
from mmdata.memmap.save import save_memmap
from mmdata.store.columns import Column, ColumnWriter, bytes_of, join, tensor_of
from mmdata.store.manifest import ShardEntry
from mmdata.store.records import decode, encode


class ShardWriter:
    def __init__(self) -> None:
        self._columns = ColumnWriter()
        self._records: list[torch.Tensor] = []
        self._record_bytes = 0
        self._lengths: list[int] = []

    def __len__(self) -> int:
        return len(self._records)

    @property
    def n_bytes(self) -> int:
        return self._columns.n_bytes + self._record_bytes

    def add(self, sample: Mapping[str, Any]) -> None:
        if not isinstance(sample, Mapping):
            raise DataError(f"a sample must be a dict, not a {type(sample).__name__}")
        record = json.dumps(encode(sample, self._columns, "sample"), separators=(",", ":"), allow_nan=False)
        self._records.append(tensor_of(record.encode()))
        self._record_bytes += len(record)
        self._lengths.append(len(sample.get("tokens", ())))

    def save(self, shards_folder: Path) -> ShardEntry:
        """Write the shard under the checksum of its contents: a name never stands for other samples."""
        parts = {
            "records": join(self._records),
            "lengths": torch.tensor(self._lengths),
            "columns": self._columns.to_tree(),
        }
        tree = TensorDict(parts, batch_size=[])
        entry = ShardEntry(name=_checksum(tree), samples=len(self))
        save_memmap(tree, shards_folder / entry.name)
        return entry


def _checksum(tree: TensorDict) -> str:
    leaves: dict[str, Any] = {
        "/".join([key] if isinstance(key, str) else key): value for key, value in tree.items(True, True)
    }
    digest = xxhash.xxh3_128()
    for name in sorted(leaves):
        digest.update(f"{name} {len(leaves[name])}\n".encode())
        digest.update(bytes_of(leaves[name]))
    return digest.hexdigest()


class Shard:
    def __init__(self, folder: Path, n_samples: int) -> None:
        self._folder = folder
        tree = load_memmap(folder)
        try:
            self._records = Column(tree["records"])
            self._columns = {name: Column(column) for name, column in tree["columns"].items()}
            self.lengths: torch.Tensor = tree["lengths"]
        except (KeyError, AttributeError, TypeError) as error:
            raise StoreError("this is not a shard of a store", file=folder) from error
        if len(self._records) != n_samples:
            raise StoreError(f"the shard has {len(self._records)} samples, not {n_samples}", file=folder)

    def __getitem__(self, position: int) -> dict[str, Any]:
        with located(file=self._folder):
            try:
                sample: dict[str, Any] = decode(
                    json.loads(bytes(bytes_of(self._records[position]))), self._columns
                )
            except (ValueError, LookupError, TypeError, RuntimeError) as error:
                raise StoreError(f"the shard's sample {position} is damaged: {error}") from error
        return sample


def check_shard(folder: Path, entry: ShardEntry) -> None:
    """Read the whole shard in `folder`, and raise StoreError if it is not what the entry says."""
    Shard(folder, entry.samples)
    if _checksum(load_memmap(folder)) != entry.name:
        raise StoreError("the shard is damaged: its checksum does not match", file=folder)

"""A run of samples, saved as one tensor tree."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from tensordict import TensorDict

from mmdata.datasets.sizes import SIZE_NAMES, size_of
from mmdata.errors import Code, DataError, StoreError, located
from mmdata.memmap.dense import bytes_of
from mmdata.memmap.layout import file_stem
from mmdata.memmap.load import load_memmap
from mmdata.memmap.save import save_memmap
from mmdata.mesh.any_mesh import count_points
from mmdata.mesh.domain import AnyMesh
from mmdata.store.format.columns import Column, ColumnWriter, tensor_of
from mmdata.store.format.deferred import Deferred
from mmdata.store.format.manifest import ShardEntry
from mmdata.store.format.records import Decoder, Restore, encode
from mmdata.store.format.references import check_reference
from mmdata.store.format.unmapped import UnmappedColumn, read_bytes

# The key in a shard of each of a sample's sizes.
_SIZE_TENSORS = dict(zip(SIZE_NAMES, ("lengths", "images", "mesh_points"), strict=True))
_MESH_KEYS = ("meshes", "chosen_meshes", "rejected_meshes")
# An unmapped shard is mapped anew after this many reads. Mapping pays for itself in about twenty.
_UNMAPPED_READS = 100


class StepError(Exception):
    """Carries a mesh transform's error, its only argument, past the handler that reports damaged shards."""


class ShardWriter:
    def __init__(self) -> None:
        self._columns = ColumnWriter()
        self._records = bytearray()
        self._offsets = [0]
        self._sizes: list[tuple[int, ...]] = []

    def __len__(self) -> int:
        return len(self._sizes)

    @property
    def n_bytes(self) -> int:
        return self._columns.n_bytes + len(self._records)

    def add(self, sample: Mapping[str, Any]) -> None:
        if not isinstance(sample, Mapping):
            raise DataError(f"a sample must be a dict, not a {type(sample).__name__}", code=Code.BAD_SAMPLE)
        record = json.dumps(encode(sample, self._columns, "sample"), separators=(",", ":"), allow_nan=False)
        self._records += record.encode()
        self._offsets.append(len(self._records))
        self._sizes.append(_sample_sizes(sample))

    def save(self, shards_folder: Path) -> ShardEntry:
        """Write the shard under the checksum of its contents: a name never stands for other samples."""
        parts: dict[str, Any] = {
            "records": {"values": tensor_of(self._records), "offsets": torch.tensor(self._offsets)},
            **_size_tensors(self._sizes, _SIZE_TENSORS.values()),
            "columns": self._columns.to_tree(),
        }
        if self._columns.references:
            parts["references"] = tensor_of(json.dumps(sorted(self._columns.references)).encode())
        tree = TensorDict(parts, batch_size=[])
        entry = ShardEntry(name=_checksum(tree), samples=len(self))
        save_memmap(tree, shards_folder / entry.name)
        return entry


def _sample_sizes(sample: Mapping[str, Any]) -> tuple[int, ...]:
    """Return the sizes in the order of SIZE_NAMES. The sample may hold `Deferred` values, or no tokens."""
    lists = [sample[key] for key in _MESH_KEYS if isinstance(sample.get(key), list | tuple)]
    sizes = dict.fromkeys(SIZE_NAMES, 0)
    # A store takes any dict, also one that uses these keys for values that have no length.
    with suppress(TypeError, KeyError):
        sizes = size_of({"tokens": (), **sample, **dict.fromkeys(_MESH_KEYS, ())})
    meshes = (mesh for each in lists for mesh in each if isinstance(mesh, AnyMesh | Deferred))
    sizes["mesh_points"] = sum(one.size if isinstance(one, Deferred) else count_points(one) for one in meshes)
    return tuple(sizes[name] for name in SIZE_NAMES)


def _size_tensors(sizes: list[tuple[int, ...]], keys: Iterable[str]) -> dict[str, torch.Tensor]:
    return {key: torch.tensor([each[n] for each in sizes], dtype=torch.int64) for n, key in enumerate(keys)}


def _checksum(tree: TensorDict) -> str:
    leaves: dict[str, Any] = {
        "/".join([key] if isinstance(key, str) else key): value for key, value in tree.items(True, True)
    }
    digest = xxhash.xxh3_128()
    for name in sorted(leaves):
        digest.update(f"{name} {len(leaves[name])}\n".encode())
        digest.update(bytes_of(leaves[name]))
    return digest.hexdigest()


def _columns_of(tree: TensorDict) -> dict[str, Column]:
    return {name: Column(column) for name, column in tree["columns"].items()}


def _map_column(load: Callable[[], TensorDict], key: tuple[str, ...]) -> Column:
    return Column(load()[key])


def _refuse_kind(kind: str, parts: Any, decoder: Decoder) -> Any:
    raise ValueError(f"unknown kind of value {kind!r}")


class Shard:
    """`load` maps the folder's files, if that takes more than `load_memmap`."""

    def __init__(self, folder: Path, n_samples: int, load: Callable[[], TensorDict] | None = None) -> None:
        self._folder, self._n_samples = folder, n_samples
        self._load = load or partial(load_memmap, folder)
        tree = self._load()
        try:
            records, columns = Column(tree["records"]), _columns_of(tree)
            n_lengths = len(tree["lengths"])
        except (KeyError, AttributeError, TypeError) as error:
            raise StoreError("this is not a shard of a store", file=folder) from error
        if len(records) != n_samples:
            raise StoreError(f"the shard has {len(records)} samples, not {n_samples}", file=folder)
        if n_lengths != n_samples:
            raise StoreError(f"the shard has {n_lengths} lengths for {n_samples} samples", file=folder)
        self._size_keys = [key for key in _SIZE_TENSORS.values() if key in tree]
        self._records: Column | UnmappedColumn = records
        self._columns: Mapping[str, Column | UnmappedColumn] = columns
        self.n_maps = records.n_maps + sum(column.n_maps for column in columns.values())
        self._reads_left = math.inf

    @property
    def tree(self) -> TensorDict:
        """The shard's tensors, over memory maps of their own."""
        return self._load()

    def unmap(self, n_reads: int = _UNMAPPED_READS) -> None:
        """Give up the memory maps. Later reads open the files, and `n_reads` make it worth mapping."""

        def unmapped(column: Column | UnmappedColumn, *key: str) -> UnmappedColumn:
            if isinstance(column, UnmappedColumn):
                return column
            folder = "/".join([str(self._folder), *map(file_stem, key)])
            return UnmappedColumn(column, folder, partial(_map_column, self._load, key))

        self._records = unmapped(self._records, "records")
        self._columns = {name: unmapped(column, "columns", name) for name, column in self._columns.items()}
        self.n_maps, self._reads_left = 0, min(n_reads, self._reads_left)

    @property
    def is_worth_mapping(self) -> bool:
        """Whether it has been read so often without its maps that it should be opened anew."""
        return self._reads_left <= 0

    def read(
        self, position: int, restore: Restore = _refuse_kind, wanted: Callable[[Any], bool] | None = None
    ) -> dict[str, Any]:
        """Decode a sample. With `wanted`, only the keys that it accepts are decoded."""
        self._reads_left -= 1
        decode = Decoder(self._columns, restore, lambda: _columns_of(self._load()))
        try:
            record = json.loads(self._records.array(position).tobytes())
            if wanted is not None:
                record = {"dict": [item for item in record["dict"] if wanted(item[0])]}
            sample: dict[str, Any] = decode(record)
        except StepError as carrier:
            raise carrier.args[0] from None
        except StoreError:
            with located(file=self._folder):
                raise
        except (ValueError, LookupError, TypeError, RuntimeError, AttributeError) as error:
            reason = f"the shard's sample {position} is damaged: {error}"
            raise StoreError(reason, file=self._folder) from error
        return sample

    def saved_sizes(self) -> list[torch.Tensor]:
        size = 8 * self._n_samples
        try:
            files = [read_bytes(f"{self._folder}/{key}", size, 0, size) for key in self._size_keys]
        except OSError:  # Loading fetches the shard again, or reports the damage.
            tree = self._load()
            return [tree[key].clone() for key in self._size_keys]
        return [torch.from_numpy(data.view(np.int64)) for data in files]

    def sizes(self) -> dict[str, torch.Tensor]:
        if len(saved := self.saved_sizes()) == len(SIZE_NAMES):
            return dict(zip(SIZE_NAMES, saved, strict=True))
        # The shards of version 1 keep only lengths.
        return _size_tensors([_sample_sizes(self.read(n)) for n in range(self._n_samples)], SIZE_NAMES)


def check_contents(folder: Path, entry: ShardEntry) -> TensorDict:
    """Read the whole shard in `folder`, and raise StoreError if it has changed."""
    tree = Shard(folder, entry.samples).tree
    if _checksum(tree) != entry.name:
        raise StoreError("the shard is damaged: its checksum does not match", file=folder)
    return tree


def check_shard(folder: Path, entry: ShardEntry) -> None:
    """Like `check_contents`, and also for the meshes that the shard refers to."""
    if "references" in (tree := check_contents(folder, entry)):
        for path, stamp in json.loads(bytes(bytes_of(tree["references"]))):
            check_reference(path, stamp)

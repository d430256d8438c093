"""Many arrays as one: a column holds their values end to end, and the offsets between them."""

from collections import defaultdict

import numpy as np
import torch
import xxhash
from tensordict import TensorDict

from mmdata.errors import StoreError
from mmdata.memmap.dense import bytes_of, flat_on_cpu


def tensor_of(data: bytes | bytearray) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8) if data else torch.empty(0, dtype=torch.uint8)


class ColumnWriter:
    """Collects arrays in a column for each dtype, so the number of files depends on no sample or key."""

    def __init__(self) -> None:
        self._values: dict[torch.dtype, bytearray] = defaultdict(bytearray)
        self._offsets: dict[torch.dtype, list[int]] = defaultdict(lambda: [0])
        self._positions: dict[tuple[str, int], int] = {}
        self.n_bytes = 0
        # The mesh folders that records refer to, each as its path and its stamp.
        self.references: set[tuple[str, str]] = set()

    def add(self, tensor: torch.Tensor) -> tuple[str, int]:
        """Add the tensor's values unless they are there already, and return their column and position."""
        return self.add_bytes(bytes_of(flat_on_cpu(tensor)), tensor.dtype)

    def add_bytes(self, data: bytes | memoryview, dtype: torch.dtype = torch.uint8) -> tuple[str, int]:
        """Do the same for values that are given as their bytes."""
        column, _ = content = _content(data, dtype)
        if content not in self._positions:
            values, offsets = self._values[dtype], self._offsets[dtype]
            self._positions[content] = len(offsets) - 1
            values += data
            offsets.append(len(values) // dtype.itemsize)
            self.n_bytes += len(data)
        return column, self._positions[content]

    def to_tree(self) -> TensorDict:
        """Return views of the columns. Nothing can be added while they live."""
        columns = {}
        for dtype in sorted(self._values, key=str):
            data = self._values[dtype]
            values = torch.frombuffer(memoryview(data), dtype=dtype) if data else torch.empty(0, dtype=dtype)
            column = {"values": values, "offsets": torch.tensor(self._offsets[dtype])}
            columns[_name_of(dtype)] = TensorDict(column, batch_size=[])
        return TensorDict(columns, batch_size=[])


class ColumnHasher(ColumnWriter):
    """Keeps nothing, and names each array by a hash of its values."""

    def add_bytes(self, data: bytes | memoryview, dtype: torch.dtype = torch.uint8) -> tuple[str, int]:
        return _content(data, dtype)


def _content(data: bytes | memoryview, dtype: torch.dtype) -> tuple[str, int]:
    return _name_of(dtype), xxhash.xxh3_128_intdigest(data)


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


# A memory map would take a page too. The offsets of a shard of images or meshes mostly fit.
_MAX_COPIED_OFFSET_BYTES = 4096


class Column:
    def __init__(self, tree: TensorDict) -> None:
        self._values: torch.Tensor = tree.get("values")
        offsets = tree.get("offsets").numpy()
        self.copied_offsets = offsets.copy() if offsets.nbytes <= _MAX_COPIED_OFFSET_BYTES else None
        self._offsets = offsets if self.copied_offsets is None else self.copied_offsets
        self.n_maps = 2 if self.copied_offsets is None else 1
        # NumPy slices and copies small arrays several times faster than torch, but lacks some dtypes.
        try:
            self._array: np.ndarray | None = self._values.numpy()
        except TypeError:
            self._array = None
        self.n_values, self.dtype = len(self._values), self._values.dtype
        self.numpy_dtype = None if self._array is None else self._array.dtype

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def _span(self, position: int) -> slice:
        start, stop = self._offsets[position : position + 2].tolist()
        if not 0 <= start <= stop <= self.n_values:
            raise StoreError(f"the offsets {start} and {stop} do not fit a column of {self.n_values}")
        return slice(start, stop)

    def view(self, position: int) -> torch.Tensor:
        """Return a view of the memory map. An edit would show in later reads of this column."""
        return self._values[self._span(position)]

    def tensor(self, position: int, shape: list[int]) -> torch.Tensor:
        if self._array is None or not all(shape):
            return self.view(position).view(shape).clone()
        return torch.from_numpy(self._array[self._span(position)].reshape(shape).copy())

    def array(self, position: int) -> np.ndarray:
        """Return a NumPy view of the memory map."""
        if self._array is None:
            raise TypeError(f"{self._values.dtype} holds neither bytes nor plain numbers")
        return self._array[self._span(position)]

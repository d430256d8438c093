"""Reading a shard's arrays from their files, for a process that has no memory maps to spare."""

import os
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from mmdata.memmap.layout import DATA_SUFFIX
from mmdata.store.format.columns import Column

# Mapping the shard for one read costs less than copying this many bytes, which may not all be needed.
_MAX_COPIED_BYTES = 4 << 20


def read_bytes(stem: str, size: int, start: int, stop: int) -> NDArray[np.uint8]:
    """Read part of a tensor's file that must be `size` bytes long, or raise OSError."""
    data = np.empty(stop - start, np.uint8)
    if start == stop:  # An empty tensor has no file.
        return data
    descriptor = os.open(stem + DATA_SUFFIX, os.O_RDONLY | os.O_NONBLOCK)
    try:
        n_read = os.preadv(descriptor, [data], start)  # type: ignore[list-item]
        if n_read != len(data) or os.lseek(descriptor, 0, os.SEEK_END) != size:
            raise OSError(f"{stem}{DATA_SUFFIX} has another size")
    finally:
        os.close(descriptor)
    return data


class UnmappedColumn:
    """Reads as the `column` in `folder` does, but holds neither a memory map nor a descriptor.

    `map_again` gives that column anew. It serves what is not a plain read: it reports damage, and fetches a
    shard that has left the cache.
    """

    __slots__ = ("_dtype", "_folder", "_length", "_map_again", "_n_offsets", "_numpy_dtype", "_offsets")

    def __init__(self, column: Column, folder: str, map_again: Callable[[], Column]) -> None:
        self._folder, self._map_again, self._offsets = folder, map_again, column.copied_offsets
        self._length, self._dtype, self._numpy_dtype = column.n_values, column.dtype, column.numpy_dtype
        self._n_offsets = len(column) + 1

    def _bytes(self, position: int) -> NDArray[np.uint8] | None:
        size = self._dtype.itemsize
        try:
            if self._offsets is None:
                stem, first = f"{self._folder}/offsets", 8 * position
                span = read_bytes(stem, 8 * self._n_offsets, first, first + 16).view(np.int64)
            else:
                span = self._offsets[position : position + 2]
            start, stop = span.tolist()
            if 0 <= start <= stop <= self._length and (stop - start) * size <= _MAX_COPIED_BYTES:
                return read_bytes(f"{self._folder}/values", self._length * size, start * size, stop * size)
        except (OSError, OverflowError):
            pass
        return None

    def _copy(self, position: int) -> torch.Tensor | None:
        if (data := self._bytes(position)) is None:
            return None
        return torch.frombuffer(data, dtype=self._dtype) if len(data) else torch.empty(0, dtype=self._dtype)

    def view(self, position: int) -> torch.Tensor:
        values = self._copy(position)
        return self._map_again().view(position) if values is None else values

    def tensor(self, position: int, shape: list[int]) -> torch.Tensor:
        values = self._copy(position)
        return self._map_again().tensor(position, shape) if values is None else values.view(shape)

    def array(self, position: int) -> np.ndarray:
        if self._numpy_dtype is None or (data := self._bytes(position)) is None:
            return self._map_again().array(position)
        return np.frombuffer(data, self._numpy_dtype)

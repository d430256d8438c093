"""Slicing on the CPU: choose an algorithm, allocate its arrays, and run the kernels.

NumPy does the allocating, since it asks for huge pages and torch does not: page faults are otherwise the
largest cost of a large result. Long runs of cells go part by part, which shares them among threads and keeps
scratch arrays small. A window is the range from the lowest id in use to the highest.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmdata.mesh.slicing import kernels
from mmdata.mesh.slicing.engine import SPARSE_RATIO, SliceIds
from mmdata.mesh.slicing.gather import as_tensor, gather_array, gather_tensor
from mmdata.mesh.slicing.selection import Selection, selection_out_of_range
from mmdata.mesh.slicing.workers import Workers
from mmdata.mesh.tensors.arrays import Array, cells_out_of_range

# Up to this many rows, handing a tensor to a kernel costs more than the kernel saves.
GATHER_ROWS = 512
# A sieve is used once the window has this many ids for each kept point. It is then at most half the bitset.
SIEVE_RATIO = 512
# Up to this many points, a byte for each stays in the cache.
MARKED_POINTS = 1 << 22

_NO_SIEVE = np.empty(0, np.uint64)


class _PointSet(NamedTuple):
    lowest: int
    bits: Array
    ranks: Array
    n_members: int


@dataclass(frozen=True)
class CompiledEngine:
    sparse_ratio: float = SPARSE_RATIO
    sieve_ratio: float = SIEVE_RATIO
    marked_points: float = MARKED_POINTS
    gather_rows: float = GATHER_ROWS
    workers: Workers = field(default_factory=Workers)

    def keep_points(self, cells: Tensor, n_points: int, selection: Selection, list_cells: bool) -> SliceIds:
        point_ids, window = _row_ids(selection, n_points, "points")
        corners = cells.numpy()
        if not corners.size:
            cell_ids, kept = np.empty(0, np.int64), np.empty(corners.shape, np.int64)
        elif len(window) > self.sparse_ratio * max(corners.size, point_ids.size):
            self._checked_window(corners, n_points)
            cell_ids, kept = _keep_by_hash(corners, point_ids)
        else:
            cell_ids, kept = self._keep_by_bitset(corners, n_points, point_ids, window, list_cells)
        listed = torch.from_numpy(cell_ids) if list_cells else None
        return SliceIds(torch.from_numpy(point_ids), listed, as_tensor(kept))

    def keep_cells(self, cells: Tensor, n_points: int, selection: Selection) -> tuple[Tensor, Tensor]:
        corners = cells.numpy()
        cell_ids = _row_ids(selection, len(corners), "cells")[0]
        kept = np.empty((cell_ids.size, corners.shape[1]), np.int64)

        def copy(part: slice) -> None:
            if isinstance(selection, range):
                rows = corners[selection.start : selection.stop : selection.step][part]
            else:
                rows = gather_array(corners, cell_ids[part], self.workers, self.gather_rows)
            if not kernels.copy_entries(_entries(rows), n_points, kept[part].ravel()):
                raise cells_out_of_range(rows, n_points)

        self.workers.run(copy, cell_ids.size)
        return torch.from_numpy(cell_ids), as_tensor(kept)

    def keep_used_points(self, cells: Tensor, n_points: int) -> tuple[Tensor, Tensor]:
        corners = cells.numpy()
        window = self._checked_window(corners, n_points)
        keys_fit = n_points.bit_length() + corners.size.bit_length() < 64
        if keys_fit and len(window) > self.sparse_ratio * corners.size:
            point_ids, renumbered = _used_by_sorting(corners)
        else:
            point_ids, renumbered = self._used_by_bitset(corners, window)
        return torch.from_numpy(point_ids), torch.from_numpy(renumbered)

    def take(self, tensor: Tensor, ids: Tensor) -> Tensor:
        return gather_tensor(tensor, ids.numpy(), self.workers, self.gather_rows)

    def _checked_window(self, corners: Array, n_points: int) -> range:
        ends: list[int] = []
        self.workers.run(lambda part: ends.extend(kernels.bounds(_entries(corners[part]))), len(corners))
        lowest, highest = min(ends), max(ends)
        if lowest < 0 or highest >= n_points:
            raise cells_out_of_range(corners, n_points)
        return range(lowest, highest + 1)

    def _keep_by_bitset(
        self, corners: Array, n_points: int, point_ids: Array, window: range, list_cells: bool
    ) -> tuple[Array, Array]:
        """Check, select and count the cells in one scan, then copy those kept into a result of exact size."""
        bits = _empty_bitset(window)
        ascending = kernels.add_members(point_ids, window.start, bits)
        points = _ranked(bits, window)
        sieve = _sieve(point_ids) if len(window) > self.sieve_ratio * point_ids.size else _NO_SIEVE
        kept_bits, places, total = self._select_cells(corners, n_points, points, sieve)
        positions = _positions_by_rank(point_ids, points) if total and not ascending else None
        width = corners.shape[1]
        cell_ids, kept = np.empty(total if list_cells else 0, np.int64), np.empty((total, width), np.int64)

        def renumber(part: slice) -> None:
            if (place := places.get(part.start)) is None:
                return
            ids, out = _members(kept_bits[_words(part)], 0, place.stop - place.start), kept[place].ravel()
            kernels.rank_cells(_entries(corners[part]), width, ids, points.lowest, bits, points.ranks, out)
            if positions is not None:
                kernels.replace_ranks(out, positions)
            if list_cells:
                np.add(ids, part.start, out=cell_ids[place])

        self.workers.run(renumber, len(corners) if total else 0)
        return cell_ids, kept

    def _select_cells(
        self, corners: Array, n_points: int, points: _PointSet, sieve: Array
    ) -> tuple[Array, dict[int, slice], int]:
        """Return a bitset of the kept cells, each chunk's slice of the result, and their total."""
        (n_cells, width), (lowest, bits, ranks, _) = corners.shape, points
        kept_bits, counts = np.empty((n_cells + 63) // 64, np.uint64), {}

        def scan(part: slice) -> None:
            entries, kept = _entries(corners[part]), kept_bits[_words(part)]
            count = kernels.select_cells(entries, width, n_points, lowest, bits, ranks, sieve, kept)
            if count == kernels.OUT_OF_RANGE:
                raise cells_out_of_range(corners, n_points)
            if count:
                counts[part.start] = count

        self.workers.run(scan, n_cells)
        places, total = {}, 0
        for start, count in sorted(counts.items()):
            places[start] = slice(total, total + count)
            total += count
        return kept_bits, places, total

    def _used_by_bitset(self, corners: Array, window: range) -> tuple[Array, Array]:
        dense = len(window) <= min(corners.size, self.marked_points)
        bits = self._bitset_by_marks(corners, window) if dense else self._bitset_of(corners, window)
        points = _ranked(bits, window)
        renumbered = np.empty(corners.shape, np.int64)

        def renumber(part: slice) -> None:
            entries, out = _entries(corners[part]), renumbered[part].ravel()
            kernels.rank_entries(entries, points.lowest, bits, points.ranks, out)

        self.workers.run(renumber, len(corners))
        return _members(bits, points.lowest, points.n_members), renumbered

    def _bitset_of(self, corners: Array, window: range) -> Array:
        bits = _empty_bitset(window)
        # On one thread, since two could lose each other's bits of a word.
        for part in self.workers.parts(len(corners)):
            kernels.add_members(_entries(corners[part]), window.start, bits)
        return bits

    def _bitset_by_marks(self, corners: Array, window: range) -> Array:
        marks = np.zeros((len(window) // 64 + 1) * 64, np.uint8)
        self.workers.run(
            lambda part: kernels.mark_members(_entries(corners[part]), window.start, marks), len(corners)
        )
        return np.packbits(marks, bitorder="little").view("<u8").astype(np.uint64, copy=False)


def _entries(corners: Array) -> Array:
    """Flatten cells to contiguous int32 or int64 for a kernel. This may copy, so pass only a chunk."""
    return np.ascontiguousarray(corners, np.int32 if corners.dtype == np.int32 else np.int64).ravel()


def _words(part: slice) -> slice:
    return slice(part.start // 64, (part.stop + 63) // 64)


def _window_of(ids: Array) -> range:
    lowest, highest = kernels.bounds(ids) if ids.size else (0, -1)
    return range(lowest, highest + 1)


def _row_ids(selection: Selection, n_rows: int, rows: str) -> tuple[Array, range]:
    if isinstance(selection, range):
        return _with_window(np.arange(selection.start, selection.stop, selection.step, dtype=np.int64))
    if selection.dtype == torch.bool:
        return _with_window(np.flatnonzero(selection.cpu().numpy()))
    ids = np.ascontiguousarray(selection.cpu().numpy())
    window = _window_of(ids)
    if window.start < -n_rows or window.stop > n_rows:
        raise selection_out_of_range(ids, n_rows, rows)
    if window.start >= 0:
        return ids, window
    ids = ids % n_rows
    return ids, _window_of(ids)


def _with_window(ascending: Array) -> tuple[Array, range]:
    return ascending, range(int(ascending[0]), int(ascending[-1]) + 1) if ascending.size else range(0)


def _empty_bitset(window: range) -> Array:
    return np.zeros(len(window) // 64 + 1, np.uint64)


def _ranked(bits: Array, window: range) -> _PointSet:
    ranks = np.empty_like(bits)
    return _PointSet(window.start, bits, ranks, kernels.count_members(bits, ranks))


def _sieve(point_ids: Array) -> Array:
    # Over 128 bits for each kept point, so that under one cell in a hundred passes by chance.
    sieve = np.zeros(2 << point_ids.size.bit_length(), np.uint64)
    kernels.fill_sieve(point_ids, sieve)
    return sieve


def _members(bits: Array, lowest: int, count: int) -> Array:
    ids = np.empty(count, np.int64)
    kernels.list_members(bits, lowest, ids)
    return ids


def _position_dtype(point_ids: Array) -> type[np.int32 | np.int64]:
    return np.int32 if point_ids.size < 2**31 else np.int64


def _positions_by_rank(point_ids: Array, points: _PointSet) -> Array:
    # The extra place is for the rank of an id outside the window, should a mapped file change under us.
    positions = np.empty(points.n_members + 1, _position_dtype(point_ids))
    kernels.last_positions(point_ids, points.lowest, points.bits, points.ranks, positions)
    return positions


def _keep_by_hash(corners: Array, point_ids: Array) -> tuple[Array, Array]:
    # At most a quarter full, so that most probes end at their first slot.
    slots = np.full(4 << point_ids.size.bit_length(), -1, _position_dtype(point_ids))
    cell_ids, kept = np.empty(len(corners), np.int64), np.empty(corners.shape, np.int64)
    count = kernels.keep_cells_by_hash(_entries(corners), point_ids, slots, cell_ids, kept)
    return cell_ids[:count], kept if count == len(kept) else kept[:count].copy()


def _used_by_sorting(corners: Array) -> tuple[Array, Array]:
    # Each entry's place rides in the low bits of its key: NumPy's SIMD sort is far quicker than an argsort.
    shift = corners.size.bit_length()
    keys = np.left_shift(_entries(corners), shift, dtype=np.int64)
    keys |= np.arange(corners.size)
    keys.sort()
    renumbered = np.empty(corners.shape, np.int64)
    return keys[: kernels.number_sorted_entries(keys, shift, renumbered.ravel())], renumbered

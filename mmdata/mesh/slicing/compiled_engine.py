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

from mmdata.mesh.slicing.engine import SPARSE_RATIO, SliceIds
from mmdata.mesh.slicing.gather import as_tensor, gather_array, gather_tensor
from mmdata.mesh.slicing.kernels import bitsets, copying, groups, kept_cells, sparse
from mmdata.mesh.slicing.selection import Selection, selection_out_of_range
from mmdata.mesh.slicing.workers import Workers
from mmdata.mesh.tensors.arrays import Array, cells_out_of_range

# Up to this many rows, handing a tensor to a kernel costs more than the kernel saves.
GATHER_ROWS = 512
# A sieve is used once the window has this many ids for each kept point. It is then at most half the bitset.
SIEVE_RATIO = 512
# Up to this many points, a byte for each stays in the cache.
MARKED_POINTS = 1 << 22

_ENTRY_DTYPES = np.dtype(np.int64), np.dtype(np.int32)
_NO_SIEVE = np.empty(0, np.uint64)


class _PointSet(NamedTuple):
    ids: Array
    ascending: bool
    window: range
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
            points = _point_set(selection, point_ids, window)
            cell_ids, kept = self._keep_by_bitset(corners, n_points, points, list_cells)
        listed = torch.from_numpy(cell_ids) if list_cells else None
        return SliceIds(torch.from_numpy(point_ids), listed, as_tensor(kept))

    def keep_cells(
        self, cells: Tensor, n_points: int, selection: Selection, list_cells: bool
    ) -> tuple[Tensor | None, Tensor]:
        corners = cells.numpy()
        if isinstance(selection, range):
            block = corners[selection.start : selection.stop : selection.step]
            kept = self._copy_cells(block, n_points, None)
            cell_ids = _row_ids(selection, len(corners), "cells")[0] if list_cells else None
        else:
            cell_ids = _row_ids(selection, len(corners), "cells")[0]
            kept = self._copy_cells(corners, n_points, cell_ids)
        return None if cell_ids is None else torch.from_numpy(cell_ids), as_tensor(kept)

    def keep_used_points(self, cells: Tensor, n_points: int) -> tuple[Tensor, Tensor]:
        corners = cells.numpy()
        window = self._checked_window(corners, n_points)
        keys_fit = n_points.bit_length() + corners.size.bit_length() < 64
        if keys_fit and len(window) > self.sparse_ratio * corners.size:
            point_ids, renumbered = _used_by_sorting(corners)
        elif len(window) <= min(corners.size, self.marked_points):
            point_ids, renumbered = self._used_by_marks(corners, window)
        else:
            point_ids, renumbered = self._used_by_bitset(corners, window)
        return torch.from_numpy(point_ids), torch.from_numpy(renumbered)

    def take(self, tensor: Tensor, ids: Tensor) -> Tensor:
        return gather_tensor(tensor, ids.numpy(), self.workers, self.gather_rows)

    def _part_rows(self, corners: Array) -> int:
        in_place = corners.dtype in _ENTRY_DTYPES and corners.flags.c_contiguous
        return self.workers.long_part_rows() if in_place else self.workers.part_rows

    def _copy_cells(self, corners: Array, n_points: int, cell_ids: Array | None) -> Array:
        """Check and copy the cells `cell_ids`, or else all of them."""
        kept = np.empty((len(corners if cell_ids is None else cell_ids), corners.shape[1]), np.int64)

        def copy(part: slice) -> None:
            if cell_ids is None:
                rows = corners[part]
            else:
                rows = gather_array(corners, cell_ids[part], self.workers, self.gather_rows)
            if not copying.copy_entries(_entries(rows), n_points, kept[part].ravel()):
                raise cells_out_of_range(rows, n_points)

        self.workers.run(copy, len(kept))
        return kept

    def _checked_window(self, corners: Array, n_points: int) -> range:
        ends: list[int] = []

        def measure(part: slice) -> None:
            ends.extend(groups.bounds(_entries(corners[part])))

        self.workers.run(measure, len(corners), self._part_rows(corners))
        lowest, highest = min(ends), max(ends)
        if lowest < 0 or highest >= n_points:
            raise cells_out_of_range(corners, n_points)
        return range(lowest, highest + 1)

    def _keep_by_bitset(
        self, corners: Array, n_points: int, points: _PointSet, list_cells: bool
    ) -> tuple[Array, Array]:
        """Check, select and count the cells in one scan, then copy those kept into a result of exact size."""
        members, part_rows = (points.window.start, points.bits, points.ranks), self._part_rows(corners)
        kept_bits, places, total = self._select_cells(corners, n_points, points, part_rows)
        positions = _positions_by_rank(points) if total and not points.ascending else None
        width = corners.shape[1]
        cell_ids, kept = np.empty(total if list_cells else 0, np.int64), np.empty((total, width), np.int64)

        def renumber(part: slice) -> None:
            if (place := places.get(part.start)) is None:
                return
            # Narrow ids, counted from the part's start, keep the scratch of a long part small.
            ids, out = np.empty(place.stop - place.start, np.int32), kept[place].ravel()
            bitsets.list_members(kept_bits[_words(part)], 0, ids)
            kept_cells.rank_cells(_entries(corners[part]), width, ids, *members, out)
            if positions is not None:
                bitsets.replace_ranks(out, positions)
            if list_cells:
                np.add(ids, part.start, out=cell_ids[place], dtype=np.int64)

        self.workers.run(renumber, len(corners) if total else 0, part_rows)
        return cell_ids, kept

    def _select_cells(
        self, corners: Array, n_points: int, points: _PointSet, part_rows: int
    ) -> tuple[Array, dict[int, slice], int]:
        """Return a bitset of the kept cells, each chunk's slice of the result, and their total."""
        (n_cells, width), members = corners.shape, (points.window.start, points.bits, points.ranks)
        sieve = _sieve(points.ids) if len(points.window) > self.sieve_ratio * points.ids.size else _NO_SIEVE
        kept_bits, counts = np.empty((n_cells + 63) // 64, np.uint64), {}

        def scan(part: slice) -> None:
            entries, kept = _entries(corners[part]), kept_bits[_words(part)]
            scratch = np.empty(kept_cells.CANDIDATES, np.uint64)
            count = kept_cells.select_cells(entries, width, n_points, *members, sieve, scratch, kept)
            if count == kept_cells.OUT_OF_RANGE:
                raise cells_out_of_range(corners, n_points)
            if count:
                counts[part.start] = count

        self.workers.run(scan, n_cells, part_rows)
        places, total = {}, 0
        for start, count in sorted(counts.items()):
            places[start] = slice(total, total + count)
            total += count
        return kept_bits, places, total

    def _used_by_marks(self, corners: Array, window: range) -> tuple[Array, Array]:
        """Number the entries by their offsets in the window, which are their ranks if all of it is used."""
        numbers = np.empty(corners.shape, np.int64)
        bits = _packed(self._marks(corners, window, numbers))
        ranks, count = _ranks_of(bits)
        if count < len(window):
            self._rank(numbers, 0, bits, ranks, numbers)
        return _members(bits, window.start, count), numbers

    def _marks(self, corners: Array, window: range, offsets: Array) -> Array:
        marks = np.zeros(len(window), np.uint8)

        def mark(part: slice) -> None:
            bitsets.mark_members(_entries(corners[part]), window.start, marks, offsets[part].ravel())

        self.workers.run(mark, len(corners), self._part_rows(corners))
        return marks

    def _used_by_bitset(self, corners: Array, window: range) -> tuple[Array, Array]:
        bits, numbers, step = _empty_bitset(window), np.empty(corners.shape, np.int64), self.workers.part_rows
        # On one thread, since two could lose each other's bits of a word.
        for start in range(0, len(corners), step):
            bitsets.add_members(_entries(corners[start : start + step]), window.start, bits)
        ranks, count = _ranks_of(bits)
        self._rank(corners, window.start, bits, ranks, numbers)
        return _members(bits, window.start, count), numbers

    def _rank(self, corners: Array, lowest: int, bits: Array, ranks: Array, out: Array) -> None:
        def rank(part: slice) -> None:
            bitsets.rank_entries(_entries(corners[part]), lowest, bits, ranks, out[part].ravel())

        self.workers.run(rank, len(corners), self._part_rows(corners))


def _entries(corners: Array) -> Array:
    """Flatten cells to contiguous int32 or int64 for a kernel. This may copy, so pass only a chunk."""
    return np.ascontiguousarray(corners, np.int32 if corners.dtype == np.int32 else np.int64).ravel()


def _words(part: slice) -> slice:
    return slice(part.start // 64, (part.stop + 63) // 64)


def _window_of(ids: Array) -> range:
    lowest, highest = groups.bounds(ids) if ids.size else (0, -1)
    return range(lowest, highest + 1)


def _row_ids(selection: Selection, n_rows: int, rows: str) -> tuple[Array, range]:
    if isinstance(selection, range):
        return _with_window(np.arange(selection.start, selection.stop, selection.step, dtype=np.int64))
    if selection.dtype == torch.bool:
        bits = _packed(selection.cpu().numpy())
        return _with_window(_members(bits, 0, _ranks_of(bits)[1]))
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


def _ranks_of(bits: Array) -> tuple[Array, int]:
    """Return the number of members before each word, and their total."""
    ranks = np.empty_like(bits)
    return ranks, bitsets.count_members(bits, ranks)


def _packed(flags: Array) -> Array:
    """Return the bitset of the flags that are set."""
    words, packed = np.zeros(flags.size // 64 + 1, "<u8"), np.packbits(flags, bitorder="little")
    words.view(np.uint8)[: packed.size] = packed
    return words.astype(np.uint64, copy=False)


def _point_set(selection: Selection, ids: Array, window: range) -> _PointSet:
    if isinstance(selection, Tensor) and selection.dtype == torch.bool:
        bits, ascending = _packed(selection.cpu().numpy()[window.start : window.stop]), True
    else:
        bits = _empty_bitset(window)
        ascending = bitsets.add_members(ids, window.start, bits)
    return _PointSet(ids, ascending, window, bits, *_ranks_of(bits))


def _sieve(point_ids: Array) -> Array:
    # Over 128 bits for each kept point, so that under one cell in a hundred passes by chance.
    sieve = np.zeros(2 << point_ids.size.bit_length(), np.uint64)
    kept_cells.fill_sieve(point_ids, sieve)
    return sieve


def _members(bits: Array, lowest: int, count: int) -> Array:
    ids = np.empty(count, np.int64)
    bitsets.list_members(bits, lowest, ids)
    return ids


def _position_dtype(point_ids: Array) -> type[np.int32 | np.int64]:
    return np.int32 if point_ids.size < 2**31 else np.int64


def _positions_by_rank(points: _PointSet) -> Array:
    # The extra place is for the rank of an id outside the window, should a mapped file change under us.
    positions = np.empty(points.n_members + 1, _position_dtype(points.ids))
    bitsets.last_positions(points.ids, points.window.start, points.bits, points.ranks, positions)
    return positions


def _keep_by_hash(corners: Array, point_ids: Array) -> tuple[Array, Array]:
    # At most a quarter full, so that most probes end at their first slot.
    slots = np.full(4 << point_ids.size.bit_length(), -1, _position_dtype(point_ids))
    cell_ids, kept = np.empty(len(corners), np.int64), np.empty(corners.shape, np.int64)
    count = sparse.keep_cells_by_hash(_entries(corners), point_ids, slots, cell_ids, kept)
    return cell_ids[:count], kept if count == len(kept) else kept[:count].copy()


def _used_by_sorting(corners: Array) -> tuple[Array, Array]:
    # Each entry's place rides in the low bits of its key: NumPy's SIMD sort is far quicker than an argsort.
    shift, keys = corners.size.bit_length(), np.empty(corners.size, np.int64)
    sparse.fill_keys(_entries(corners), shift, keys)
    keys.sort()
    renumbered = np.empty(corners.shape, np.int64)
    return keys[: sparse.number_sorted_entries(keys, shift, renumbered.ravel())], renumbered

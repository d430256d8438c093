"""Slicing on the CPU: choose an algorithm, allocate its arrays, and run the kernels.

NumPy does the allocating, since it asks for huge pages and torch does not: page faults are otherwise the
largest cost of a large result.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmdata.errors import DataError
from mmdata.mesh import kernels
from mmdata.mesh.engine import SPARSE_RATIO, Kept
from mmdata.mesh.kernels import Array
from mmdata.mesh.selection import Selection, cells_out_of_range, selection_out_of_range
from mmdata.mesh.torch_engine import take_rows

# Up to this many rows, handing a tensor to a kernel costs more than the kernel saves.
GATHER_ROWS = 2048


class _Window(NamedTuple):
    """The `size` ids from `lowest` on."""

    lowest: int
    size: int


class _PointSet(NamedTuple):
    lowest: int
    bits: Array
    ranks: Array
    n_members: int
    ascending: bool


@dataclass(frozen=True)
class CompiledEngine:
    sparse_ratio: float = SPARSE_RATIO
    gather_rows: float = GATHER_ROWS

    def keep_points(self, cells: Tensor, n_points: int, selection: Selection) -> Kept:
        point_ids, window = _row_ids(selection, n_points, "points")
        corners = _as_array(cells)
        if not corners.size:
            cell_ids, kept = np.empty(0, np.int64), np.empty(corners.shape, np.int64)
        elif window.size > self.sparse_ratio * max(corners.size, point_ids.size):
            cell_ids, kept = _keep_by_hash(corners, n_points, point_ids)
        else:
            cell_ids, kept = _keep_by_bitset(corners, n_points, point_ids, window)
        return Kept(torch.from_numpy(point_ids), torch.from_numpy(cell_ids), _as_cells(kept))

    def keep_cells(self, cells: Tensor, n_points: int, selection: Selection) -> tuple[Tensor, Tensor]:
        cell_ids = torch.from_numpy(_row_ids(selection, cells.shape[0], "cells")[0])
        if isinstance(selection, range):
            kept = cells.numpy()[selection.start : selection.stop : selection.step].astype(
                np.int64, order="C"
            )
        else:
            kept = np.ascontiguousarray(self.take(cells, cell_ids).numpy(), np.int64)
        _checked_window(kept, n_points)
        return cell_ids, _as_cells(kept)

    def keep_used_points(self, cells: Tensor, n_points: int) -> tuple[Tensor, Tensor]:
        corners = _as_array(cells)
        window = _checked_window(corners, n_points)
        keys_fit = n_points.bit_length() + corners.size.bit_length() < 64
        if keys_fit and window.size > self.sparse_ratio * corners.size:
            point_ids, renumbered = _used_by_sorting(corners.ravel())
        else:
            point_ids, renumbered = _used_by_bitset(corners.ravel(), window)
        return torch.from_numpy(point_ids), torch.from_numpy(renumbered.reshape(corners.shape))

    def take(self, tensor: Tensor, ids: Tensor) -> Tensor:
        if ids.shape[0] <= self.gather_rows or not _has_rows_of_words(tensor):
            return take_rows(tensor, ids)
        source = tensor.view(-1).view(torch.int32).numpy()
        width = source.size // tensor.shape[0]
        rows = np.empty(ids.shape[0] * width, np.int32)
        if not kernels.gather_rows(source, width, ids.numpy(), rows):
            raise DataError(f"a field with only {tensor.shape[0]} rows does not fit its mesh")
        return torch.from_numpy(rows).view(tensor.dtype).view(ids.shape[0], *tensor.shape[1:])


def _has_rows_of_words(tensor: Tensor) -> bool:
    """Whether the one gather kernel, which moves 4-byte words, can copy this tensor's rows."""
    if tensor.numel() < 2 or not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        return False
    row_bytes = tensor.nbytes // tensor.shape[0]
    return row_bytes % 4 == 0 and int(tensor.storage_offset()) * tensor.element_size() % 4 == 0


def _as_array(cells: Tensor) -> Array:
    """The cells in one of the two forms that kernels are compiled for."""
    return np.ascontiguousarray(cells.numpy(), np.int32 if cells.dtype == torch.int32 else np.int64)


def _as_cells(corners: Array) -> Tensor:
    # An empty array has zero strides, which torch refuses to view as another dtype.
    return torch.from_numpy(corners) if corners.size else torch.empty(corners.shape, dtype=torch.int64)


def _window_of(ids: Array) -> _Window:
    lowest, highest = kernels.bounds(ids) if ids.size else (0, -1)
    return _Window(lowest, highest - lowest + 1)


def _checked_window(corners: Array, n_points: int) -> _Window:
    window = _window_of(corners.ravel())
    if window.lowest < 0 or window.lowest + window.size > n_points:
        raise cells_out_of_range(torch.from_numpy(corners), n_points)
    return window


def _row_ids(selection: Selection, n_rows: int, rows: str) -> tuple[Array, _Window]:
    if isinstance(selection, range):
        return _with_window(np.arange(selection.start, selection.stop, selection.step, dtype=np.int64))
    if selection.dtype == torch.bool:
        return _with_window(np.flatnonzero(selection.cpu().numpy()))
    ids = np.ascontiguousarray(selection.cpu().numpy())
    window = _window_of(ids)
    if window.lowest < -n_rows or window.lowest + window.size > n_rows:
        raise selection_out_of_range(selection, n_rows, rows)
    if window.lowest >= 0:
        return ids, window
    ids = np.where(ids < 0, ids + n_rows, ids)
    return ids, _window_of(ids)


def _with_window(ascending: Array) -> tuple[Array, _Window]:
    lowest, highest = (int(ascending[0]), int(ascending[-1])) if ascending.size else (0, -1)
    return ascending, _Window(lowest, highest - lowest + 1)


def _point_set(ids: Array, window: _Window) -> _PointSet:
    bits = np.zeros(window.size // 64 + 1, np.uint64)
    ascending = kernels.add_members(ids, window.lowest, bits)
    ranks = np.empty_like(bits)
    return _PointSet(window.lowest, bits, ranks, kernels.count_members(bits, ranks), ascending)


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


def _keep_by_bitset(corners: Array, n_points: int, point_ids: Array, window: _Window) -> tuple[Array, Array]:
    """One scan checks, selects and counts. Only kept cells are read again, into a result of exact size."""
    (n_cells, width), entries = corners.shape, corners.ravel()
    points = _point_set(point_ids, window)
    kept_bits = np.empty((n_cells + 63) // 64, np.uint64)
    count = kernels.select_cells(entries, width, n_points, points.lowest, points.bits, kept_bits)
    if count == kernels.OUT_OF_RANGE:
        raise cells_out_of_range(torch.from_numpy(corners), n_points)
    cell_ids, kept = _members(kept_bits, 0, count), np.empty((count, width), np.int64)
    kernels.rank_cells(entries, width, cell_ids, points.lowest, points.bits, points.ranks, kept.ravel())
    if count and not points.ascending:
        kernels.replace_ranks(kept.ravel(), _positions_by_rank(point_ids, points))
    return cell_ids, kept


def _keep_by_hash(corners: Array, n_points: int, point_ids: Array) -> tuple[Array, Array]:
    _checked_window(corners, n_points)
    # At most a quarter full, so that most probes end at their first slot.
    slots = np.full(4 << point_ids.size.bit_length(), -1, _position_dtype(point_ids))
    cell_ids, kept = np.empty(len(corners), np.int64), np.empty(corners.shape, np.int64)
    count = kernels.keep_cells_by_hash(corners.ravel(), point_ids, slots, cell_ids, kept)
    return cell_ids[:count], kept if count == len(kept) else kept[:count].copy()


def _used_by_bitset(entries: Array, window: _Window) -> tuple[Array, Array]:
    points = _point_set(entries, window)
    renumbered = np.empty(entries.size, np.int64)
    kernels.rank_entries(entries, points.lowest, points.bits, points.ranks, renumbered)
    return _members(points.bits, points.lowest, points.n_members), renumbered


def _used_by_sorting(entries: Array) -> tuple[Array, Array]:
    # Each entry's place rides in the low bits of its key: NumPy's SIMD sort is far quicker than an argsort.
    shift = entries.size.bit_length()
    keys = np.left_shift(entries, shift, dtype=np.int64)
    keys |= np.arange(entries.size)
    keys.sort()
    renumbered = np.empty(entries.size, np.int64)
    return keys[: kernels.number_sorted_entries(keys, shift, renumbered)], renumbered

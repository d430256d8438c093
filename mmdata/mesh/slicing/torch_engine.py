"""Slicing in plain torch, for other devices and for tensors that need gradients.

Each operation waits for the device once, and once more for a mask. To make that so, indices are clamped
before use, and whether any was out of range comes back in the same number as the size of the result.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from mmdata.errors import DataError
from mmdata.mesh.slicing.engine import SPARSE_RATIO, SliceIds
from mmdata.mesh.slicing.selection import Selection, selection_out_of_range
from mmdata.mesh.tensors.arrays import cells_out_of_range
from mmdata.mesh.tensors.fields import take_rows


class _Checks:
    """Range checks whose outcome stays on the device until `settle`."""

    def __init__(self) -> None:
        self._pending: list[tuple[Tensor, Callable[[], DataError]]] = []

    def clamp(self, indices: Tensor, start: int, stop: int, error: Callable[[], DataError]) -> Tensor:
        """Clamp `indices` to [start, stop). If that changes any, `settle` raises `error()`."""
        if not indices.numel():
            return indices
        if start == stop:
            raise error()
        lowest, highest = indices.aminmax()
        self._pending.append(((lowest < start) | (highest >= stop), error))
        return indices.clamp(start, stop - 1)

    def settle(self, count: Tensor | None = None) -> int:
        """Wait for the device, raise the first check that failed, and return the value of `count`."""
        if count is None and not self._pending:
            return 0
        outcome = 0 if count is None else count
        for number, (failed, _) in reversed(list(enumerate(self._pending))):
            outcome = torch.where(failed, ~number, outcome)
        if (value := int(outcome)) < 0:
            raise self._pending[~value][1]()
        return value


@dataclass(frozen=True)
class TorchEngine:
    sparse_ratio: float = SPARSE_RATIO

    def keep_points(self, cells: Tensor, n_points: int, selection: Selection, list_cells: bool) -> SliceIds:
        checks = _Checks()
        point_ids = _row_ids(selection, n_points, "points", cells.device, checks)
        cells = _clamp_cells(cells, n_points, checks)
        if not cells.shape[0] or not point_ids.shape[0]:
            checks.settle()
            return SliceIds(point_ids, point_ids.new_empty(0), point_ids.new_empty((0, cells.shape[1])))
        if n_points > self.sparse_ratio * max(cells.numel(), point_ids.shape[0]):
            positions = _positions_by_search(cells, point_ids)
        else:
            positions = _positions_by_table(cells, point_ids, n_points)
        cell_ids = _true_ids(_has_every_corner(positions), checks)
        return SliceIds(point_ids, cell_ids, positions.index_select(0, cell_ids).long())

    def keep_cells(
        self, cells: Tensor, n_points: int, selection: Selection, list_cells: bool
    ) -> tuple[Tensor | None, Tensor]:
        checks = _Checks()
        cell_ids = _row_ids(selection, cells.shape[0], "cells", cells.device, checks)
        kept = _clamp_cells(self.take(cells, cell_ids), n_points, checks)
        checks.settle()
        return cell_ids, kept.long()

    def keep_used_points(self, cells: Tensor, n_points: int) -> tuple[Tensor, Tensor]:
        checks = _Checks()
        entries = _clamp_cells(cells, n_points, checks).flatten().long()
        if n_points > self.sparse_ratio * entries.shape[0]:
            point_ids, positions = _used_by_sorting(entries, checks)
        else:
            point_ids, positions = _used_by_table(entries, n_points, checks)
        return point_ids, positions.view(cells.shape)

    def take(self, tensor: Tensor, ids: Tensor) -> Tensor:
        return take_rows(tensor, ids)


def _row_ids(selection: Selection, n_rows: int, rows: str, device: torch.device, checks: _Checks) -> Tensor:
    if isinstance(selection, range):
        return torch.arange(selection.start, selection.stop, selection.step, device=device)
    if selection.dtype == torch.bool:
        return _send(selection.nonzero()[:, 0], device)
    ids = checks.clamp(
        _send(selection, device), -n_rows, n_rows, lambda: selection_out_of_range(selection, n_rows, rows)
    )
    return torch.where(ids < 0, ids + n_rows, ids)


def _send(ids: Tensor, device: torch.device) -> Tensor:
    # A copy from pageable memory is staged before this returns, so it is safe not to wait for it.
    return ids.to(device, non_blocking=ids.is_cpu and device.type == "cuda" and not ids.is_pinned())


def _clamp_cells(cells: Tensor, n_points: int, checks: _Checks) -> Tensor:
    fits = cells.dtype == torch.int32 and n_points <= torch.iinfo(torch.int32).max
    wide = cells if fits else cells.long()
    return checks.clamp(wide, 0, n_points, lambda: cells_out_of_range(wide, n_points))


def _true_ids(mask: Tensor, checks: _Checks) -> Tensor:
    return torch.nonzero_static(mask, size=checks.settle(mask.count_nonzero()))[:, 0]


def _has_every_corner(positions: Tensor) -> Tensor:
    # A missing corner is -1, and its sign survives the OR. A reduction over so short a dimension is slower.
    combined, *others = positions.unbind(1)
    for corner in others:
        combined = combined | corner
    return combined >= 0


def _positions_by_table(cells: Tensor, point_ids: Tensor, n_points: int) -> Tensor:
    """Return each cell entry's last position in `point_ids`, or -1, from a lookup table."""
    dtype = torch.int32 if point_ids.shape[0] <= torch.iinfo(torch.int32).max else torch.int64
    table = torch.full((n_points,), -1, dtype=dtype, device=cells.device)
    # Plain assignment would leave it to chance which of two duplicates wins.
    table.scatter_reduce_(
        0, point_ids, torch.arange(len(point_ids), dtype=dtype, device=cells.device), "amax"
    )
    return table.index_select(0, cells.flatten()).view(cells.shape)


def _positions_by_search(cells: Tensor, point_ids: Tensor) -> Tensor:
    """Do as `_positions_by_table` by binary search, which allocates nothing as long as the points."""
    ascending, order = point_ids.sort(stable=True)
    last = (torch.searchsorted(ascending, cells.contiguous(), right=True) - 1).clamp_(min=0)
    return torch.where(ascending.take(last) == cells, order.take(last), -1)


def _used_by_table(entries: Tensor, n_points: int, checks: _Checks) -> tuple[Tensor, Tensor]:
    used = torch.zeros(n_points, dtype=torch.bool, device=entries.device).index_fill_(0, entries, True)
    point_ids = _true_ids(used, checks)
    table = entries.new_empty(n_points)
    table.scatter_(0, point_ids, torch.arange(len(point_ids), device=entries.device))
    return point_ids, table.index_select(0, entries)


def _used_by_sorting(entries: Tensor, checks: _Checks) -> tuple[Tensor, Tensor]:
    ascending, order = entries.sort()
    is_first = torch.cat([ascending.new_ones(1, dtype=torch.bool), ascending[1:] != ascending[:-1]])
    positions = torch.empty_like(entries).scatter_(0, order, is_first.cumsum(0) - 1)
    return ascending.index_select(0, _true_ids(is_first, checks)), positions

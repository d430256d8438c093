"""The compiled loops that list neighbours. Cells are in range by now.

Each runs twice: with no `out`, to count each row's entries in `cursors`, and then to write them there.
Neighbours are mutual, so visiting them in order and adding each to the others' rows gives ascending rows
without a sort. `starts` and `users` list the cells that use each point.
"""

import numpy as np

from mmdata.mesh.jit import inlined, kernel
from mmdata.mesh.tensors.arrays import Array


@inlined
def _append(row: int, value: int, cursors: Array, out: Array) -> None:
    if out.size:
        out[cursors[row]] = value
    cursors[row] += 1


@inlined
def _is_first_mention(cells: Array, cell: int, corner: int) -> bool:
    """Whether no earlier corner of the cell is the same point, as happens in a degenerate cell."""
    is_first = True
    for earlier in range(corner):
        is_first &= cells[cell, earlier] != cells[cell, corner]
    return is_first


@kernel
def link_points_to_cells(cells: Array, cursors: Array, out: Array) -> None:
    for cell in range(cells.shape[0]):
        for corner in range(cells.shape[1]):
            if _is_first_mention(cells, cell, corner):
                _append(cells[cell, corner], cell, cursors, out)


@kernel
def link_points(cells: Array, starts: Array, users: Array, cursors: Array, out: Array) -> None:
    last_visitor = np.full(cursors.size, -1, np.int64)
    for point in range(cursors.size):
        last_visitor[point] = point
        for place in range(starts[point], starts[point + 1]):
            for corner in range(cells.shape[1]):
                other = cells[users[place], corner]
                if last_visitor[other] != point:
                    last_visitor[other] = point
                    _append(other, point, cursors, out)


@inlined
def _count_shared(cells: Array, cell: int, other: int) -> int:
    shared = 0
    for corner in range(cells.shape[1]):
        is_shared = False
        for theirs in range(cells.shape[1]):
            is_shared |= cells[cell, corner] == cells[other, theirs]
        shared += is_shared and _is_first_mention(cells, cell, corner)
    return shared


@inlined
def _count_busier(cells: Array, starts: Array, cell: int, point: int) -> int:
    """Count the cell's points that are in more cells than `point`. Ties go to the higher id."""
    busier = 0
    for corner in range(cells.shape[1]):
        other = cells[cell, corner]
        excess = (starts[other + 1] - starts[other]) - (starts[point + 1] - starts[point])
        busier += (excess > 0 or (excess == 0 and other > point)) and _is_first_mention(cells, cell, corner)
    return busier


@kernel
def link_cells(cells: Array, starts: Array, users: Array, cursors: Array, out: Array) -> None:
    facet_size = max(cells.shape[1] - 1, 1)
    last_visitor = np.full(cursors.size, -1, np.int64)
    for cell in range(cursors.size):
        last_visitor[cell] = cell
        for corner in range(cells.shape[1]):
            point = cells[cell, corner]
            # Every facet has a point outside the busiest few. Skipping those keeps a fan's cost linear.
            if _count_busier(cells, starts, cell, point) < facet_size - 1:
                continue
            for place in range(starts[point], starts[point + 1]):
                other = users[place]
                if last_visitor[other] != cell and _count_shared(cells, cell, other) >= facet_size:
                    last_visitor[other] = cell
                    _append(other, cell, cursors, out)

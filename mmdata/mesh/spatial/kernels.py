"""The compiled loops of `reorder` and the BVH. They allocate nothing, and cells are in range by now."""

import math

from mmdata.mesh.jit import inlined, kernel
from mmdata.mesh.tensors.arrays import Array


@kernel
def find_centres(points: Array, cells: Array, centres: Array) -> None:
    for cell in range(cells.shape[0]):
        for axis in range(points.shape[1]):
            centre = 0.0
            for corner in range(cells.shape[1]):
                centre += points[cells[cell, corner], axis] / cells.shape[1]
            centres[cell, axis] = centre


@kernel
def find_finite_box(places: Array, lower: Array, upper: Array) -> None:
    for row in range(places.shape[0]):
        for axis in range(places.shape[1]):
            if math.isfinite(places[row, axis]):
                lower[axis] = min(lower[axis], places[row, axis])
                upper[axis] = max(upper[axis], places[row, axis])


@inlined
def _spread(value: int, n_axes: int) -> int:
    """Spread the bits of `value` to every `n_axes`th place, as for a Morton code."""
    if n_axes == 3:
        value = (value | value << 32) & 0x001F00000000FFFF
        value = (value | value << 16) & 0x001F0000FF0000FF
        value = (value | value << 8) & 0x100F00F00F00F00F
        value = (value | value << 4) & 0x10C30C30C30C30C3
        value = (value | value << 2) & 0x1249249249249249
    elif n_axes == 2:
        value = (value | value << 16) & 0x0000FFFF0000FFFF
        value = (value | value << 8) & 0x00FF00FF00FF00FF
        value = (value | value << 4) & 0x0F0F0F0F0F0F0F0F
        value = (value | value << 2) & 0x3333333333333333
        value = (value | value << 1) & 0x5555555555555555
    return value


@kernel
def find_keys(
    places: Array, axes: Array, lower: Array, half_side: float, bits: int, steps: Array, keys: Array
) -> None:
    """Compute Hilbert indices, by running each position's orthants through the state machine `steps`."""
    n_axes, last = axes.size, (1 << bits) - 1
    digit = (1 << n_axes) - 1
    for row in range(places.shape[0]):
        orthants = 0
        for place in range(n_axes):
            share = (places[row, axes[place]] / 2 - lower[axes[place]] / 2) / half_side
            # NaN fails the comparison, and goes to the end.
            step = int(max(share, 0.0) * (last + 1)) if share < 1 else last
            orthants |= _spread(step, n_axes) << place
        state = key = 0
        for level in range(bits - 1, -1, -1):
            state = steps[state & ~digit | orthants >> level * n_axes & digit]
            key = key << n_axes | state & digit
        keys[row] = key


@kernel
def list_by_first_use(entries: Array, is_used: Array, ids: Array) -> int:
    """Write the distinct entries to `ids` as they first appear, and return their number."""
    count = 0
    for point in entries:
        if not is_used[point]:
            is_used[point] = True
            ids[count] = point
            count += 1
    return count


@kernel
def find_leaf_boxes(points: Array, cells: Array, order: Array, leaf_size: int, boxes: Array) -> None:
    """Widen each box around its `leaf_size` cells of `order`. NaN fails both comparisons, and is left out."""
    for place in range(order.size):
        leaf = place // leaf_size
        for corner in range(cells.shape[1]):
            for axis in range(points.shape[1]):
                value = points[cells[order[place], corner], axis]
                if value < boxes[leaf, 0, axis]:
                    boxes[leaf, 0, axis] = value
                if value > boxes[leaf, 1, axis]:
                    boxes[leaf, 1, axis] = value

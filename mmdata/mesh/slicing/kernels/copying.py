"""Copy rows, and check their indices on the way."""

from typing import Any

from mmdata.mesh.jit import inlined, kernel, prefetch
from mmdata.mesh.slicing.kernels.groups import (
    ONE,
    ROWS_AHEAD,
    SIGN_BIT,
    THREE,
    WORD,
    ZERO,
    is_run,
    outside,
    unsigned,
)
from mmdata.mesh.tensors.arrays import Array


@kernel
def copy_entries(entries: Array, n_points: int, out: Array) -> bool:
    """Copy the entries, and return False if one is out of range."""
    bad, last_point = ZERO, unsigned(n_points - 1)
    for i in range(unsigned(entries.size)):
        out[i] = entries[i]
        bad |= outside(entries[i], last_point)
    return not bad >> SIGN_BIT


@inlined
def _copy_rows(source: Array, width: Any, ids: Array, out: Array) -> bool:
    n_rows = unsigned(source.size) // width
    last = unsigned(ids.size) - ONE
    for group in range(ZERO, unsigned(ids.size), WORD):
        first = unsigned(ids[group])
        if first < n_rows and first + WORD <= n_rows and is_run(ids, group):
            for word in range(WORD * width):
                out[group * width + word] = source[first * width + word]
            continue
        for i in range(group, min(group + WORD, last + ONE)):
            ahead = unsigned(ids[min(i + ROWS_AHEAD, last)]) * width
            prefetch(source, ahead)
            if width > ONE:
                # A row may end in the next cache line.
                prefetch(source, ahead + width - ONE)
            row = unsigned(ids[i])
            if row >= n_rows:
                return False
            for column in range(width):
                out[i * width + column] = source[row * width + column]
    return True


@kernel
def gather_rows(source: Array, width: int, ids: Array, out: Array) -> bool:
    """Copy rows of `width` words, fetching ahead so that cache misses overlap. False if one is missing."""
    if width == 1:
        return _copy_rows(source, ONE, ids, out)
    if width == 3:
        return _copy_rows(source, THREE, ids, out)
    return _copy_rows(source, unsigned(width), ids, out)

"""Compiled ear clipping, for the concave polygons that a fan would cover wrongly."""

import numpy as np

from mmdata.mesh.jit import kernel
from mmdata.mesh.splitting.ragged import Array

# The work grows with the square of a polygon's corners, or worse. This much takes a few seconds.
_MAX_STEPS = 1_000_000_000


@kernel
def clip_ears(x: Array, y: Array, sizes: Array, triangles: Array) -> int:
    """Fill `triangles` from anticlockwise outlines. Returns 0, or the size of one that took too long."""
    start = 0
    for polygon, size in enumerate(sizes):
        end, first = start + size, start - 2 * polygon
        if not _clip_outline(x[start:end], y[start:end], start, triangles[first:]):
            return int(size)
        start = end
    return 0


@kernel
def _clip_outline(x: Array, y: Array, offset: int, triangles: Array) -> bool:
    size = len(x)
    before, after = np.empty(size, np.int64), np.empty(size, np.int64)
    for corner in range(size):
        before[corner], after[corner] = (corner - 1) % size, (corner + 1) % size
    tip = done = misses = steps = 0
    while done < size - 2 and steps < _MAX_STEPS:
        a, b = before[tip], after[tip]
        steps += size - done
        # An outline that crosses itself may have no ear. After a lap without one, the rest is a fan.
        stuck = misses > size - done
        if stuck or _is_ear(x, y, a, tip, b, after):
            triangles[done, 0], triangles[done, 1], triangles[done, 2] = a + offset, tip + offset, b + offset
            after[a], before[b] = b, a
            done += 1
            misses = misses if stuck else 0
            tip = a if _turn(x, y, before[a], a, b) == 0 else b
        else:
            misses += 1
            tip = b
    return done == size - 2


@kernel
def _is_ear(x: Array, y: Array, a: int, tip: int, b: int, after: Array) -> bool:
    turn = _turn(x, y, a, tip, b)
    if turn <= 0:
        return turn == 0
    other = after[b]
    while other != a:
        if _turn(x, y, b, a, other) >= 0 and _turn(x, y, a, tip, other) >= 0 <= _turn(x, y, tip, b, other):
            # The bridge to a hole visits its two ends twice, and these twins block nothing.
            spot = (x[other], y[other])
            if spot != (x[a], y[a]) and spot != (x[tip], y[tip]) and spot != (x[b], y[b]):
                return False
        other = after[other]
    return True


@kernel
def _turn(x: Array, y: Array, a: int, b: int, c: int) -> float:
    return float((x[b] - x[a]) * (y[c] - y[a]) - (y[b] - y[a]) * (x[c] - x[a]))

"""What kernels ask about a group of rows.

Ordered meshes give neighbours close numbers, so loops take rows in groups and first look for a way to treat a
whole group alike: a span of ids with no members or with nothing else, or a run of consecutive rows.
"""

from typing import Any

import numpy as np

from mmdata.mesh.jit import inlined, kernel, prefetch
from mmdata.mesh.tensors.arrays import Array

unsigned: Any = np.uint64
ZERO, ONE, THREE, SIGN_BIT, WORD = map(unsigned, (0, 1, 3, 63, 64))
# The int64 entries in a cache line.
LINE = unsigned(8)
# How far loops fetch ahead. Scattered rows come twice as fast at 128 as at 32.
ROWS_AHEAD, ENTRIES_AHEAD = unsigned(128), unsigned(1024)
_NEAR = 1 << 14


@inlined
def outside(point: int, last_point: Any) -> Any:
    """Set the sign bit if `point` is out of range. This vectorizes better than a 64-bit comparison."""
    wide = unsigned(np.int64(point))
    return wide | (last_point - wide)


@inlined
def span(entries: Array, start: Any, stop: Any) -> tuple[Any, Any]:
    """Return the minimum and maximum of a non-empty run of entries."""
    first = last = np.int64(entries[start])
    for i in range(start, stop):
        first, last = min(first, np.int64(entries[i])), max(last, np.int64(entries[i]))
    return first, last


@inlined
def looks_local(entries: Array, start: Any, stop: Any) -> bool:
    """Guess from its two ends whether a run's ids are close, so that scattered cells skip `span`."""
    return bool(abs(np.int64(entries[start]) - np.int64(entries[stop - ONE])) < _NEAR)


@inlined
def read_ahead(entries: Array, start: Any, stop: Any) -> None:
    """Fetch what follows a run, since the CPU's own prefetcher is slow to enter a new page."""
    for i in range(start, stop, LINE):
        prefetch(entries, i + ENTRIES_AHEAD)


@inlined
def is_run(ids: Array, start: Any) -> bool:
    """Whether there are 64 ids from `start` on, each one more than the last."""
    if start + WORD > unsigned(ids.size) or ids[start + WORD - ONE] - ids[start] != 63:
        return False
    differences = ZERO
    for i in range(WORD):
        differences |= unsigned(ids[start + i] - ids[start]) ^ i
    return bool(differences == ZERO)


@kernel
def bounds(ids: Array) -> tuple[int, int]:
    """Return the minimum and maximum of a non-empty array."""
    return span(ids, ZERO, unsigned(ids.size))

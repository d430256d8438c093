"""Find and renumber the cells whose corners are all in a set of points.

A sieve is a one-hash Bloom filter of the set. It fits a nearer cache, and has a few false positives.
"""

from typing import Any

import numpy as np

from mmdata.mesh.jit import inlined, kernel, prefetch
from mmdata.mesh.slicing.kernels.bitsets import is_member, members_between, rank, rank_stretch
from mmdata.mesh.slicing.kernels.groups import (
    ENTRIES_AHEAD,
    ONE,
    ROWS_AHEAD,
    SIGN_BIT,
    THREE,
    WORD,
    ZERO,
    is_run,
    looks_local,
    outside,
    read_ahead,
    span,
    unsigned,
)
from mmdata.mesh.tensors.arrays import Array

OUT_OF_RANGE = -1
# The length of the scratch array of `select_cells`. The cells that it lists are still in the cache.
CANDIDATES = 320


@inlined
def _fold(point: int, n_words: int) -> tuple[Any, Any]:
    """Return the word and the bit of the sieve that `point` hashes to."""
    return (unsigned(point) // WORD) & (unsigned(n_words) - ONE), unsigned(point) % WORD


@kernel
def fill_sieve(ids: Array, sieve: Array) -> None:
    for i in range(unsigned(ids.size)):
        word, bit = _fold(ids[i], sieve.size)
        sieve[word] |= ONE << bit


@inlined
def _keep_whole(
    entries: Array, corners: Any, width: Any, lowest: int, bits: Array, cells: Array, count: Any, kept: Array
) -> Any:
    """Of the first `count` in `cells`, keep those whose `corners` are all members. Returns their number."""
    for corner in corners:
        passed = ZERO
        for i in range(count):
            cells[passed] = cell = cells[i]
            passed += is_member(entries[cell * width + corner], lowest, bits)
        count = passed
    for i in range(count):
        kept[cells[i] // WORD] |= ONE << (cells[i] % WORD)
    return count


@inlined
def _select_rows(
    entries: Array, width: Any, n_points: int, points: Any, sieve: Array, candidates: Array, kept: Array
) -> int:
    lowest, bits, ranks = points
    n_cells, last_point = unsigned(entries.size) // width, unsigned(n_points - 1)
    count = bad = waiting = ZERO
    for group in range(unsigned(kept.size)):
        begin, end = group * WORD, min(group * WORD + WORD, n_cells)
        start, stop = begin * width, end * width
        kept[group], mixed = ZERO, True
        if looks_local(entries, start, stop):
            read_ahead(entries, start, stop)
            first, last = span(entries, start, stop)
            bad |= outside(first, last_point) | outside(last, last_point)
            members = members_between(first, last, lowest, bits, ranks)
            mixed = 0 < members <= last - first
            if members and not mixed:
                kept[group] = ~ZERO >> (WORD - (end - begin))
                count += end - begin
        if mixed:
            for cell in range(begin, end):
                prefetch(entries, cell * width + ENTRIES_AHEAD)
                candidates[waiting] = cell
                if sieve.size:
                    word, bit = _fold(entries[cell * width], sieve.size)
                    waiting += (sieve[word] >> bit) & ONE
                else:
                    waiting += is_member(entries[cell * width], lowest, bits)
            for i in range(start, stop):
                bad |= outside(entries[i], last_point)
        if waiting + WORD > unsigned(candidates.size) or end == n_cells:
            corners = range(ZERO if sieve.size else ONE, width)
            count += _keep_whole(entries, corners, width, lowest, bits, candidates, waiting, kept)
            waiting = ZERO
    return OUT_OF_RANGE if bad >> SIGN_BIT else int(np.int64(count))


@kernel
def select_cells(
    entries: Array,
    width: int,
    n_points: int,
    lowest: int,
    bits: Array,
    ranks: Array,
    sieve: Array,
    candidates: Array,
    kept: Array,
) -> int:
    """Set a bit in `kept` for each cell made of members only. Returns their number, or OUT_OF_RANGE.

    Cells whose first corner passes wait in `candidates`, and a full list is filtered corner by corner. No
    branch depends on a single cell, so scattered connectivity costs no mispredictions.
    """
    points = lowest, bits, ranks
    if width == 3:
        return _select_rows(entries, THREE, n_points, points, sieve, candidates, kept)
    return _select_rows(entries, unsigned(width), n_points, points, sieve, candidates, kept)


@inlined
def _rank_rows(
    entries: Array, width: Any, cell_ids: Array, lowest: int, bits: Array, ranks: Array, out: Array
) -> None:
    last = unsigned(cell_ids.size) - ONE
    for group in range(ZERO, unsigned(cell_ids.size), WORD):
        if is_run(cell_ids, group):
            start, size = unsigned(cell_ids[group]) * width, WORD * width
            read_ahead(entries, start, start + size)
            rank_stretch(entries, start, size, lowest, bits, ranks, out, group * width)
            continue
        for row in range(group, min(group + WORD, last + ONE)):
            ahead = unsigned(cell_ids[min(row + ROWS_AHEAD, last)]) * width
            prefetch(entries, ahead)
            prefetch(entries, ahead + width - ONE)
            start = unsigned(cell_ids[row]) * width
            for corner in range(width):
                out[row * width + corner] = rank(entries[start + corner], lowest, bits, ranks)


@kernel
def rank_cells(
    entries: Array, width: int, cell_ids: Array, lowest: int, bits: Array, ranks: Array, out: Array
) -> None:
    """Write the cells `cell_ids` with each point replaced by its rank."""
    if width == 3:
        _rank_rows(entries, THREE, cell_ids, lowest, bits, ranks, out)
    else:
        _rank_rows(entries, unsigned(width), cell_ids, lowest, bits, ranks, out)

"""Sets of points, and the new numbers of their members.

A set of points is a bitset over the window of ids that starts at `lowest`, small enough to stay in the cache.
`ranks` counts the members before each word, so a member's new number is one popcount away. The last bit is
never a member, and stands for every id outside the window: whatever a cell holds, no read leaves the arrays.
"""

from typing import Any

import numpy as np

from mmdata.mesh.jit import count_ones, inlined, kernel, prefetch, trailing_zeros
from mmdata.mesh.slicing.kernels.groups import (
    ONE,
    ROWS_AHEAD,
    WORD,
    ZERO,
    is_run,
    looks_local,
    read_ahead,
    span,
    unsigned,
)
from mmdata.mesh.tensors.arrays import Array

_STRETCH, _BURST = unsigned(256), unsigned(4)


@inlined
def _locate(point: int, lowest: int, n_words: int) -> tuple[Any, Any]:
    """Return the word and the bit of the bitset that stand for `point`."""
    offset = min(unsigned(point - lowest), unsigned(n_words) * WORD - ONE)
    return offset // WORD, offset % WORD


@inlined
def is_member(point: int, lowest: int, bits: Array) -> Any:
    word, bit = _locate(point, lowest, bits.size)
    return (bits[word] >> bit) & ONE


@inlined
def rank(point: int, lowest: int, bits: Array, ranks: Array) -> Any:
    word, bit = _locate(point, lowest, bits.size)
    return ranks[word] + count_ones(bits[word] & ((ONE << bit) - ONE))


@inlined
def members_between(first: int, last: int, lowest: int, bits: Array, ranks: Array) -> Any:
    below = rank(max(first, lowest), lowest, bits, ranks)
    return np.int64(rank(max(last + 1, lowest), lowest, bits, ranks) - below)


@kernel
def mark_members(ids: Array, lowest: int, marks: Array, offsets: Array) -> None:
    """Write each id's offset from `lowest`, and set that byte: unlike a bit, it waits for no earlier store.

    The last byte takes any strays.
    """
    size, last = unsigned(ids.size), unsigned(marks.size) - ONE
    whole = size - size % _STRETCH
    # The first loop is vectorized, and the second is unrolled because its length is a constant.
    for start in range(ZERO, whole, _STRETCH):
        for i in range(_STRETCH):
            offsets[start + i] = min(unsigned(ids[start + i] - lowest), last)
        for i in range(_STRETCH):
            marks[unsigned(offsets[start + i])] = 1
    for i in range(whole, size):
        offsets[i] = min(unsigned(ids[i] - lowest), last)
        marks[unsigned(offsets[i])] = 1


@kernel
def add_members(ids: Array, lowest: int, bits: Array) -> bool:
    """Set the bit of each id, and tell whether they ascend strictly."""
    ascending, previous, size = True, -1, unsigned(ids.size)
    for group in range(ZERO, size, WORD):
        word, bit = _locate(ids[group], lowest, bits.size)
        if word + ONE < unsigned(bits.size) and is_run(ids, group):
            read_ahead(ids, group, group + WORD)
            bits[word] |= ~ZERO << bit
            bits[word + ONE] |= (ONE << bit) - ONE
            ascending &= ids[group] > previous
            previous = ids[group] + 63
            continue
        for i in range(group, min(group + WORD, size)):
            word, bit = _locate(ids[i], lowest, bits.size)
            bits[word] |= ONE << bit
            ascending &= ids[i] > previous
            previous = ids[i]
    return ascending


@kernel
def count_members(bits: Array, ranks: Array) -> int:
    """Fill `ranks`, and return the number of members."""
    total = ZERO
    for word in range(unsigned(bits.size)):
        ranks[word] = total
        total += count_ones(bits[word])
    return int(total)


@kernel
def list_members(bits: Array, lowest: int, ids: Array) -> None:
    """Fill `ids`, which has one place for each member.

    A loop that ends with its word's members is mispredicted once a word. So a word writes at least a fixed
    number of ids, which few words exceed, and the next word overwrites those that were too many.
    """
    size, mean = unsigned(ids.size), ids.size / max(bits.size, 1)
    count, usual = ZERO, unsigned(mean + 1.5 * mean**0.5 + 0.5)
    for word in range(unsigned(bits.size)):
        remaining, first, place = bits[word], unsigned(lowest) + word * WORD, count
        count += count_ones(remaining)
        stop = max(count, place + usual)
        if remaining == ~ZERO:
            for bit in range(WORD):
                ids[place + bit] = first + bit
        elif stop + _BURST <= size:
            while place < stop:
                for i in range(_BURST):
                    ids[place + i] = first + trailing_zeros(remaining)
                    remaining &= remaining - ONE
                place += _BURST
        else:
            for i in range(place, count):
                ids[i] = first + trailing_zeros(remaining)
                remaining &= remaining - ONE


@inlined
def rank_stretch(
    entries: Array, start: Any, size: Any, lowest: int, bits: Array, ranks: Array, out: Array, place: Any
) -> None:
    """Write the ranks of `size` entries. If every id in their span is a member, one subtraction does it."""
    if looks_local(entries, start, start + size):
        first, last = span(entries, start, start + size)
        if members_between(first, last, lowest, bits, ranks) == last - first + 1:
            shift = first - np.int64(rank(first, lowest, bits, ranks))
            for i in range(size):
                out[place + i] = entries[start + i] - shift
            return
    for i in range(size):
        out[place + i] = rank(entries[start + i], lowest, bits, ranks)


@kernel
def rank_entries(entries: Array, lowest: int, bits: Array, ranks: Array, out: Array) -> None:
    """Write the rank of each entry. `out` may be `entries`."""
    size = unsigned(entries.size)
    for start in range(ZERO, size, _STRETCH):
        rank_stretch(entries, start, min(_STRETCH, size - start), lowest, bits, ranks, out, start)


@kernel
def last_positions(ids: Array, lowest: int, bits: Array, ranks: Array, positions: Array) -> None:
    """Write the last position of each member in `ids`, indexed by the member's rank."""
    for i in range(unsigned(ids.size)):
        positions[rank(ids[i], lowest, bits, ranks)] = i


@kernel
def replace_ranks(entries: Array, positions: Array) -> None:
    """Replace each rank by its position. Inside `rank_cells`, these cache misses would not overlap."""
    last = unsigned(entries.size) - ONE
    for i in range(unsigned(entries.size)):
        prefetch(positions, unsigned(entries[min(i + ROWS_AHEAD, last)]))
        entries[i] = positions[min(unsigned(entries[i]), unsigned(positions.size) - ONE)]

"""The compiled loops of slicing. They allocate nothing, and take flat, contiguous arrays.

A set of points is a bitset over the window of ids that starts at `lowest`, small enough to stay in the cache.
`ranks` counts the members before each word, so a member's new number is one popcount away. The last bit is
never a member, and stands for every id outside the window: whatever a cell holds, no read leaves the arrays.

Indices are unsigned because numba tests every signed one for wrapping around.
"""

from typing import Any, TypeAlias

import numpy as np

from mmdata.mesh.jit import count_ones, inlined, kernel, prefetch, trailing_zeros

Array: TypeAlias = np.ndarray[Any, Any]

OUT_OF_RANGE = -1

_unsigned: Any = np.uint64
_ZERO, _ONE, _THREE, _WORD = map(_unsigned, (0, 1, 3, 64))
_GOLDEN_RATIO = _unsigned(0x9E3779B97F4A7C15)
_ROWS_AHEAD = _unsigned(32)
_ENTRIES_AHEAD = _unsigned(512)


@inlined
def _locate(point: int, lowest: int, n_words: int) -> tuple[Any, Any]:
    """The word and the bit that stand for `point`."""
    offset = min(_unsigned(point - lowest), _unsigned(n_words) * _WORD - _ONE)
    return offset // _WORD, offset % _WORD


@inlined
def _rank(point: int, lowest: int, bits: Array, ranks: Array) -> Any:
    word, bit = _locate(point, lowest, bits.size)
    return ranks[word] + count_ones(bits[word] & ((_ONE << bit) - _ONE))


@kernel
def bounds(ids: Array) -> tuple[int, int]:
    """The lowest and highest of at least one id."""
    lowest = highest = ids[0]
    for i in range(_unsigned(ids.size)):
        lowest = min(lowest, ids[i])
        highest = max(highest, ids[i])
    return lowest, highest


@kernel
def add_members(ids: Array, lowest: int, bits: Array) -> bool:
    """Set the bit of each id, and tell whether they ascend strictly."""
    ascending, previous = True, -1
    for i in range(_unsigned(ids.size)):
        word, bit = _locate(ids[i], lowest, bits.size)
        bits[word] |= _ONE << bit
        ascending &= ids[i] > previous
        previous = ids[i]
    return ascending


@kernel
def count_members(bits: Array, ranks: Array) -> int:
    """Fill `ranks`, and return the number of members."""
    total = _ZERO
    for word in range(_unsigned(bits.size)):
        ranks[word] = total
        total += count_ones(bits[word])
    return int(total)


@kernel
def list_members(bits: Array, lowest: int, ids: Array) -> None:
    count = _ZERO
    for word in range(_unsigned(bits.size)):
        remaining = bits[word]
        while remaining:
            ids[count] = _unsigned(lowest) + word * _WORD + trailing_zeros(remaining)
            count += _ONE
            remaining &= remaining - _ONE


@kernel
def rank_entries(entries: Array, lowest: int, bits: Array, ranks: Array, out: Array) -> None:
    for i in range(_unsigned(entries.size)):
        out[i] = _rank(entries[i], lowest, bits, ranks)


@kernel
def last_positions(ids: Array, lowest: int, bits: Array, ranks: Array, positions: Array) -> None:
    """For each member, by rank, the last position at which `ids` lists it."""
    for i in range(_unsigned(ids.size)):
        positions[_rank(ids[i], lowest, bits, ranks)] = i


@kernel
def select_cells(entries: Array, width: int, n_points: int, lowest: int, bits: Array, kept: Array) -> int:
    """Set a bit in `kept` for each cell made of members only. Returns their number, or OUT_OF_RANGE.

    Cells go 64 at a time, corner by corner, and a cell's later corners are looked up only while it is still
    in. No branch depends on a single cell, so scattered connectivity costs no mispredictions.
    """
    stride = _unsigned(width)
    n_cells = _unsigned(entries.size // width)
    count = _ZERO
    for group in range(_unsigned(kept.size)):
        start = group * _WORD * stride
        size = min(_WORD, n_cells - group * _WORD)
        whole = _ZERO
        for cell in range(size):
            prefetch(entries, start + cell * stride + _ENTRIES_AHEAD)
            word, bit = _locate(entries[start + cell * stride], lowest, bits.size)
            whole |= ((bits[word] >> bit) & _ONE) << cell
        for corner in range(_ONE, stride):
            remaining = whole
            while remaining:
                cell = trailing_zeros(remaining)
                word, bit = _locate(entries[start + cell * stride + corner], lowest, bits.size)
                whole ^= (~(bits[word] >> bit) & _ONE) << cell
                remaining &= remaining - _ONE
        highest = _ZERO
        for i in range(start, start + size * stride):
            highest = max(highest, _unsigned(np.int64(entries[i])))
        if highest >= _unsigned(n_points):
            return OUT_OF_RANGE
        kept[group] = whole
        count += count_ones(whole)
    return int(np.int64(count))


@inlined
def _rank_rows(
    entries: Array, width: Any, cell_ids: Array, lowest: int, bits: Array, ranks: Array, out: Array
) -> None:
    last = _unsigned(cell_ids.size) - _ONE
    for row in range(_unsigned(cell_ids.size)):
        prefetch(entries, _unsigned(cell_ids[min(row + _ROWS_AHEAD, last)]) * width)
        start = _unsigned(cell_ids[row]) * width
        for corner in range(width):
            out[row * width + corner] = _rank(entries[start + corner], lowest, bits, ranks)


@kernel
def rank_cells(
    entries: Array, width: int, cell_ids: Array, lowest: int, bits: Array, ranks: Array, out: Array
) -> None:
    """Write the cells `cell_ids` with each point replaced by its rank."""
    if width == 3:
        _rank_rows(entries, _THREE, cell_ids, lowest, bits, ranks, out)
    else:
        _rank_rows(entries, _unsigned(width), cell_ids, lowest, bits, ranks, out)


@kernel
def replace_ranks(entries: Array, positions: Array) -> None:
    """A loop of its own: inside `rank_cells`, these cache misses would not overlap."""
    last = _unsigned(entries.size) - _ONE
    for i in range(_unsigned(entries.size)):
        prefetch(positions, _unsigned(entries[min(i + _ROWS_AHEAD, last)]))
        entries[i] = positions[_unsigned(entries[i])]


@inlined
def _find_slot(point: int, ids: Array, slots: Array) -> Any:
    """The slot that holds a position of `point` in `ids`, or else the free one where it belongs."""
    size = _unsigned(slots.size)
    slot = (_unsigned(point) * _GOLDEN_RATIO) >> (_WORD - trailing_zeros(size))
    while slots[slot] >= 0 and ids[_unsigned(slots[slot])] != point:
        slot = (slot + _ONE) & (size - _ONE)
    return slot


@kernel
def keep_cells_by_hash(entries: Array, ids: Array, slots: Array, cell_ids: Array, out: Array) -> int:
    """Select, count and renumber the cells made of `ids` only. `slots` is a power of two of -1s."""
    for i in range(ids.size):
        slots[_find_slot(ids[i], ids, slots)] = i
    n_cells, width = out.shape
    count = 0
    for cell in range(n_cells):
        for corner in range(width):
            out[count, corner] = slots[_find_slot(entries[cell * width + corner], ids, slots)]
            if out[count, corner] < 0:
                break
        else:
            cell_ids[count] = cell
            count += 1
    return count


@kernel
def number_sorted_entries(keys: Array, shift: int, out: Array) -> int:
    """Number the points in ascending keys of `point << shift | entry`, and give each entry its number.

    The distinct points overwrite the start of `keys`. Returns how many there are.
    """
    count, previous = 0, -1
    for i in range(_unsigned(keys.size)):
        point, entry = keys[i] >> shift, keys[i] & ((1 << shift) - 1)
        count += point != previous
        keys[_unsigned(count - 1)] = previous = point
        out[_unsigned(entry)] = count - 1
    return count


@inlined
def _copy_rows(source: Array, width: Any, ids: Array, out: Array) -> bool:
    n_rows = _unsigned(source.size) // width
    last = _unsigned(ids.size) - _ONE
    for i in range(_unsigned(ids.size)):
        prefetch(source, _unsigned(ids[min(i + _ROWS_AHEAD, last)]) * width)
        row = _unsigned(ids[i])
        if row >= n_rows:
            return False
        for column in range(width):
            out[i * width + column] = source[row * width + column]
    return True


@kernel
def gather_rows(source: Array, width: int, ids: Array, out: Array) -> bool:
    """Copy rows of `width` words, fetching ahead so that cache misses overlap. False if one is missing."""
    if width == 1:
        return _copy_rows(source, _ONE, ids, out)
    if width == 3:
        return _copy_rows(source, _THREE, ids, out)
    return _copy_rows(source, _unsigned(width), ids, out)

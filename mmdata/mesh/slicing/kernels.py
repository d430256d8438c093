"""The compiled loops of slicing. They allocate nothing, and take flat, contiguous arrays.

A set of points is a bitset over the window of ids that starts at `lowest`, small enough to stay in the cache.
`ranks` counts the members before each word, so a member's new number is one popcount away. The last bit is
never a member, and stands for every id outside the window: whatever a cell holds, no read leaves the arrays.

A sieve is a one-hash Bloom filter of the set. It fits a nearer cache, and has a few false positives.

Ordered meshes give neighbours close numbers, so loops take rows in groups and first look for a way to treat a
whole group alike: a span of ids with no members or with nothing else, or a run of consecutive rows.

Indices are unsigned because numba tests every signed one for wrapping around.
"""

from typing import Any

import numpy as np

from mmdata.mesh.jit import count_ones, inlined, kernel, prefetch, trailing_zeros
from mmdata.mesh.tensors.arrays import Array

OUT_OF_RANGE = -1

_unsigned: Any = np.uint64
_ZERO, _ONE, _THREE, _SIGN_BIT, _WORD = map(_unsigned, (0, 1, 3, 63, 64))
_GOLDEN_RATIO = _unsigned(0x9E3779B97F4A7C15)
_ROWS_AHEAD = _unsigned(32)
_ENTRIES_AHEAD = _unsigned(512)
_NEAR = 1 << 14
_STRETCH = 256


@inlined
def _locate(point: int, lowest: int, n_words: int) -> tuple[Any, Any]:
    """Return the word and the bit of the bitset that stand for `point`."""
    offset = min(_unsigned(point - lowest), _unsigned(n_words) * _WORD - _ONE)
    return offset // _WORD, offset % _WORD


@inlined
def _rank(point: int, lowest: int, bits: Array, ranks: Array) -> Any:
    word, bit = _locate(point, lowest, bits.size)
    return ranks[word] + count_ones(bits[word] & ((_ONE << bit) - _ONE))


@inlined
def _fold(point: int, n_words: int) -> tuple[Any, Any]:
    """Return the word and the bit of the sieve that `point` hashes to."""
    return (_unsigned(point) // _WORD) & (_unsigned(n_words) - _ONE), _unsigned(point) % _WORD


@inlined
def _outside(point: int, last_point: Any) -> Any:
    """Set the sign bit if `point` is out of range. This vectorizes better than a 64-bit comparison."""
    wide = _unsigned(np.int64(point))
    return wide | (last_point - wide)


@inlined
def _span(entries: Array, start: Any, stop: Any) -> tuple[Any, Any]:
    """Return the minimum and maximum of a non-empty run of entries."""
    first = last = np.int64(entries[start])
    for i in range(start, stop):
        first, last = min(first, np.int64(entries[i])), max(last, np.int64(entries[i]))
    return first, last


@inlined
def _looks_local(entries: Array, start: Any, stop: Any) -> bool:
    """Guess from its two ends whether a run's ids are close, so that scattered cells skip `_span`."""
    return bool(abs(np.int64(entries[start]) - np.int64(entries[stop - _ONE])) < _NEAR)


@inlined
def _members_between(first: int, last: int, lowest: int, bits: Array, ranks: Array) -> Any:
    below = _rank(max(first, lowest), lowest, bits, ranks)
    return np.int64(_rank(max(last + 1, lowest), lowest, bits, ranks) - below)


@inlined
def _is_run(ids: Array, start: Any) -> bool:
    """Whether there are 64 ids from `start` on, each one more than the last."""
    if start + _WORD > _unsigned(ids.size) or ids[start + _WORD - _ONE] - ids[start] != 63:
        return False
    differences = _ZERO
    for i in range(_WORD):
        differences |= _unsigned(ids[start + i] - ids[start]) ^ i
    return bool(differences == _ZERO)


@kernel
def mark_members(ids: Array, lowest: int, marks: Array) -> None:
    """Set a byte for each id: unlike a bit, it waits for no earlier store. The last byte takes any strays."""
    for i in range(_unsigned(ids.size)):
        marks[min(_unsigned(ids[i] - lowest), _unsigned(marks.size) - _ONE)] = 1


@kernel
def copy_entries(entries: Array, n_points: int, out: Array) -> bool:
    """Copy the entries, and return False if one is out of range."""
    bad, last_point = _ZERO, _unsigned(n_points - 1)
    for i in range(_unsigned(entries.size)):
        out[i] = entries[i]
        bad |= _outside(entries[i], last_point)
    return not bad >> _SIGN_BIT


@kernel
def fill_sieve(ids: Array, sieve: Array) -> None:
    for i in range(_unsigned(ids.size)):
        word, bit = _fold(ids[i], sieve.size)
        sieve[word] |= _ONE << bit


@kernel
def bounds(ids: Array) -> tuple[int, int]:
    """Return the minimum and maximum of a non-empty array."""
    return _span(ids, _ZERO, _unsigned(ids.size))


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
        if remaining == ~_ZERO:
            for bit in range(_WORD):
                ids[count + bit] = _unsigned(lowest) + word * _WORD + bit
            count += _WORD
            continue
        while remaining:
            ids[count] = _unsigned(lowest) + word * _WORD + trailing_zeros(remaining)
            count += _ONE
            remaining &= remaining - _ONE


@inlined
def _rank_stretch(entries: Array, lowest: int, bits: Array, ranks: Array, out: Array) -> None:
    """Replace entries by their ranks. If every id in their span is a member, one subtraction does it."""
    size = _unsigned(entries.size)
    if _looks_local(entries, _ZERO, size):
        first, last = _span(entries, _ZERO, size)
        if _members_between(first, last, lowest, bits, ranks) == last - first + 1:
            shift = first - np.int64(_rank(first, lowest, bits, ranks))
            for i in range(size):
                out[i] = entries[i] - shift
            return
    for i in range(size):
        out[i] = _rank(entries[i], lowest, bits, ranks)


@kernel
def rank_entries(entries: Array, lowest: int, bits: Array, ranks: Array, out: Array) -> None:
    for start in range(0, entries.size, _STRETCH):
        _rank_stretch(entries[start : start + _STRETCH], lowest, bits, ranks, out[start:])


@kernel
def last_positions(ids: Array, lowest: int, bits: Array, ranks: Array, positions: Array) -> None:
    """Write the last position of each member in `ids`, indexed by the member's rank."""
    for i in range(_unsigned(ids.size)):
        positions[_rank(ids[i], lowest, bits, ranks)] = i


@inlined
def _first_corners_in(
    entries: Array, start: Any, size: Any, width: Any, lowest: int, bits: Array, sieve: Array
) -> Any:
    """Return a bitmask of the `size` cells whose first corner passes the sieve, or else is a member."""
    found = _ZERO
    if sieve.size:
        for cell in range(size):
            prefetch(entries, start + cell * width + _ENTRIES_AHEAD)
            word, bit = _fold(entries[start + cell * width], sieve.size)
            found |= ((sieve[word] >> bit) & _ONE) << cell
    else:
        for cell in range(size):
            prefetch(entries, start + cell * width + _ENTRIES_AHEAD)
            word, bit = _locate(entries[start + cell * width], lowest, bits.size)
            found |= ((bits[word] >> bit) & _ONE) << cell
    return found


@inlined
def _whole_cells(
    entries: Array, start: Any, size: Any, width: Any, lowest: int, bits: Array, sieve: Array
) -> Any:
    """Return a bitmask of the `size` cells whose corners are all members."""
    whole = _first_corners_in(entries, start, size, width, lowest, bits, sieve)
    for corner in range(_ZERO if sieve.size else _ONE, width):
        remaining = whole
        while remaining:
            cell = trailing_zeros(remaining)
            word, bit = _locate(entries[start + cell * width + corner], lowest, bits.size)
            whole ^= (~(bits[word] >> bit) & _ONE) << cell
            remaining &= remaining - _ONE
    return whole


@inlined
def _select_rows(
    entries: Array,
    width: Any,
    n_points: int,
    lowest: int,
    bits: Array,
    ranks: Array,
    sieve: Array,
    kept: Array,
) -> int:
    n_cells, last_point = _unsigned(entries.size) // width, _unsigned(n_points - 1)
    count = bad = _ZERO
    for group in range(_unsigned(kept.size)):
        size = min(_WORD, n_cells - group * _WORD)
        start = group * _WORD * width
        stop = start + size * width
        if _looks_local(entries, start, stop):
            first, last = _span(entries, start, stop)
            bad |= _outside(first, last_point) | _outside(last, last_point)
            members = _members_between(first, last, lowest, bits, ranks)
            if members == 0:
                whole = _ZERO
            elif members == last - first + 1:
                whole = ~_ZERO >> (_WORD - size)
            else:
                whole = _whole_cells(entries, start, size, width, lowest, bits, sieve)
        else:
            whole = _whole_cells(entries, start, size, width, lowest, bits, sieve)
            for i in range(start, stop):
                bad |= _outside(entries[i], last_point)
        kept[group] = whole
        count += count_ones(whole)
    return OUT_OF_RANGE if bad >> _SIGN_BIT else int(np.int64(count))


@kernel
def select_cells(
    entries: Array,
    width: int,
    n_points: int,
    lowest: int,
    bits: Array,
    ranks: Array,
    sieve: Array,
    kept: Array,
) -> int:
    """Set a bit in `kept` for each cell made of members only. Returns their number, or OUT_OF_RANGE.

    Cells go 64 at a time, corner by corner, and a cell's later corners are looked up only while it is still
    in. No branch depends on a single cell, so scattered connectivity costs no mispredictions.
    """
    if width == 3:
        return _select_rows(entries, _THREE, n_points, lowest, bits, ranks, sieve, kept)
    return _select_rows(entries, _unsigned(width), n_points, lowest, bits, ranks, sieve, kept)


@inlined
def _rank_rows(
    entries: Array, width: Any, cell_ids: Array, lowest: int, bits: Array, ranks: Array, out: Array
) -> None:
    last = _unsigned(cell_ids.size) - _ONE
    for group in range(_ZERO, _unsigned(cell_ids.size), _WORD):
        if _is_run(cell_ids, group):
            start, size = _unsigned(cell_ids[group]) * width, _WORD * width
            _rank_stretch(entries[start : start + size], lowest, bits, ranks, out[group * width :])
            continue
        for row in range(group, min(group + _WORD, last + _ONE)):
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
    """Replace each rank by its position. Inside `rank_cells`, these cache misses would not overlap."""
    last = _unsigned(entries.size) - _ONE
    for i in range(_unsigned(entries.size)):
        prefetch(positions, _unsigned(entries[min(i + _ROWS_AHEAD, last)]))
        entries[i] = positions[_unsigned(entries[i])]


@inlined
def _find_slot(point: int, ids: Array, slots: Array) -> Any:
    """Find the hash slot that holds a position of `point` in `ids`, or else the free one for it."""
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
    for group in range(_ZERO, _unsigned(ids.size), _WORD):
        first = _unsigned(ids[group])
        if first < n_rows and first + _WORD <= n_rows and _is_run(ids, group):
            for word in range(_WORD * width):
                out[group * width + word] = source[first * width + word]
            continue
        for i in range(group, min(group + _WORD, last + _ONE)):
            ahead = _unsigned(ids[min(i + _ROWS_AHEAD, last)]) * width
            prefetch(source, ahead)
            if width > _ONE:
                # A row may end in the next cache line.
                prefetch(source, ahead + width - _ONE)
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

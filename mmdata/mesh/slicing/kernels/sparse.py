"""Renumber by hashing or sorting, where the ids in use are too far apart for a bitset."""

from typing import Any

from mmdata.mesh.jit import inlined, kernel, trailing_zeros
from mmdata.mesh.slicing.kernels.groups import ONE, WORD, unsigned
from mmdata.mesh.tensors.arrays import Array

_GOLDEN_RATIO = unsigned(0x9E3779B97F4A7C15)


@inlined
def _find_slot(point: int, ids: Array, slots: Array) -> Any:
    """Find the hash slot that holds a position of `point` in `ids`, or else the free one for it."""
    size = unsigned(slots.size)
    slot = (unsigned(point) * _GOLDEN_RATIO) >> (WORD - trailing_zeros(size))
    while slots[slot] >= 0 and ids[unsigned(slots[slot])] != point:
        slot = (slot + ONE) & (size - ONE)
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
def fill_keys(entries: Array, shift: int, keys: Array) -> None:
    for i in range(unsigned(entries.size)):
        keys[i] = unsigned(entries[i]) << unsigned(shift) | i


@kernel
def number_sorted_entries(keys: Array, shift: int, out: Array) -> int:
    """Number the points in ascending keys of `point << shift | entry`, and give each entry its number.

    The distinct points overwrite the start of `keys`. Returns how many there are.
    """
    count, previous = 0, -1
    for i in range(unsigned(keys.size)):
        point, entry = keys[i] >> shift, keys[i] & ((1 << shift) - 1)
        count += point != previous
        keys[unsigned(count - 1)] = previous = point
        out[unsigned(entry)] = count - 1
    return count

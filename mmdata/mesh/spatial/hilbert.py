"""Sort cells or points along a Hilbert curve, so that a run of them is one patch of space."""

import functools

import numpy as np

from mmdata.mesh.tensors.arrays import Array

_MAX_AXES = 3
_KEY_BITS = 63
_MAX_BITS_PER_AXIS = 31
# More places than this in one step of the curve's grid are sorted again, on a grid of their own. That
# happens where a fine region lies in a huge domain, or one stray point lies far away.
CROWD = 256


def cell_order(points: Array, cells: Array) -> Array:
    """Return the cell ids in the Hilbert order of their centres, or a cloud's point ids."""
    from mmdata.mesh.spatial.kernels import find_centres

    if not len(cells):
        return curve_order(points)
    centres = np.empty((len(cells), points.shape[1]), points.dtype)
    find_centres(points, cells, centres)
    return curve_order(centres)


def curve_order(places: Array) -> Array:
    """Return the row ids in Hilbert order. The sort is stable."""
    keys = _keys(places)
    if keys is None:
        return np.arange(len(places))
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    for crowded in np.unique(keys[CROWD:][keys[CROWD:] == keys[:-CROWD]]):
        run = order[np.searchsorted(keys, crowded) : np.searchsorted(keys, crowded, side="right")]
        if len(run) < len(places):
            run[:] = run[curve_order(places[run])]
    return order


def _keys(places: Array) -> Array | None:
    """Return each position's Hilbert index in a cube around them all, or None if they all coincide."""
    from mmdata.mesh.spatial.kernels import find_finite_box, find_keys

    lower, upper = np.full(places.shape[1], np.inf), np.full(places.shape[1], -np.inf)
    find_finite_box(places, lower, upper)
    # Halves, because a whole side may overflow.
    half_sides = upper / 2 - lower / 2
    # A flat mesh gets the curve of its plane.
    axes = np.sort(np.argsort(-half_sides, kind="stable")[: min(_MAX_AXES, np.sum(half_sides > 0))])
    if not axes.size:
        return None
    bits = min(_KEY_BITS // axes.size, _MAX_BITS_PER_AXIS)
    keys = np.empty(len(places), np.int64)
    find_keys(places, axes, lower, half_sides.max(), bits, _hilbert_steps(axes.size), keys)
    return keys


@functools.cache
def _hilbert_steps(n_axes: int) -> Array:
    """Tabulate the curve as a state machine: `steps[state | orthant]` is `next_state | orthant's rank`.

    The curve visits a cube's orthants in Gray-code order. A state is the corner at which it enters the cube,
    and how far the axes are turned.
    """
    size = 1 << n_axes

    def turned(corner: int, turn: int) -> int:
        return (corner << turn | corner >> (n_axes - turn)) % size

    steps = np.empty((n_axes, size, size), np.int64)
    for turn, entry, rank in np.ndindex(steps.shape):
        orthant = entry ^ turned(_gray(rank), turn)
        next_entry = entry ^ turned(_gray(max(rank - 1, 0) & ~1), turn)
        next_turn = (turn + 1 + (_trailing_ones((rank - 1) | 1) if rank else 0)) % n_axes
        steps[turn, entry, orthant] = (next_turn * size + next_entry) * size | rank
    return steps.ravel()


def _gray(number: int) -> int:
    return number ^ number >> 1


def _trailing_ones(number: int) -> int:
    return (number ^ (number + 1)).bit_length() - 1

"""The compiled loop of `field_stats`."""

import math

import numpy as np

from mmdata.mesh.jit import inlined, kernel
from mmdata.mesh.tensors.arrays import Array

# What is kept for each component. MEAN is relative to ORIGIN, the first finite value seen, so that a large
# mean costs no digits. SQUARES is the sum of the squared distances from the mean.
COUNT, SUM, MIN, MAX, ORIGIN, MEAN, SQUARES = range(7)
_NOTHING_SEEN = (0.0, 0.0, math.inf, -math.inf, math.nan, 0.0, 0.0)
# A block is read once for its mean and once for its spread, and stays in the cache in between.
_BLOCK_ROWS = 1024


def no_moments(n_components: int) -> Array:
    return np.tile(_NOTHING_SEEN, (n_components, 1))


@inlined
def _first_finite(values: Array) -> float:
    for value in values:
        if math.isfinite(value):
            return np.float64(value)
    return math.nan


@inlined
def _add_block(values: Array, moments: Array) -> None:
    if math.isnan(moments[ORIGIN]):
        moments[ORIGIN] = _first_finite(values)
    origin, lowest, highest = moments[ORIGIN], moments[MIN], moments[MAX]
    count, total, offsets, squares = 0, 0.0, 0.0, 0.0
    for row in range(np.uint64(values.size)):
        value = np.float64(values[row])
        if not math.isnan(value):
            count += 1
            total += value
            offsets += value - origin
            lowest = value if value < lowest else lowest
            highest = value if value > highest else highest
    if not count:
        return
    mean = offsets / count
    for row in range(np.uint64(values.size)):
        value = np.float64(values[row])
        if not math.isnan(value):
            squares += (value - origin - mean) ** 2
    # Chan's formula for the moments of two groups together.
    share, gap = count / (moments[COUNT] + count), mean - moments[MEAN]
    moments[SQUARES] += squares + gap * moments[COUNT] * share * gap
    moments[MEAN] += gap * share
    moments[COUNT] += count
    moments[SUM] += total
    moments[MIN], moments[MAX] = lowest, highest


@kernel
def add_rows(rows: Array, moments: Array) -> None:
    """Add the values of each column, other than NaNs, to that column's row of `moments`."""
    for start in range(0, rows.shape[0], _BLOCK_ROWS):
        for column in range(rows.shape[1]):
            _add_block(rows[start : start + _BLOCK_ROWS, column], moments[column])

"""The compiled loop of `reduce_parts`."""

import math
from typing import Any

import numpy as np

from mmdata.mesh.jit import inlined, kernel
from mmdata.mesh.tensors.arrays import Array

_SUM, _PRODUCT, _MIN, _MAX = range(4)
# Each operation's number, and the value that lanes start from.
FOLDS = {"sum": (_SUM, 0.0), "prod": (_PRODUCT, 1.0), "min": (_MIN, math.inf), "max": (_MAX, -math.inf)}


@inlined
def _combine(op: int, held: Any, value: Any) -> Any:
    if op == _SUM:
        return held + value
    if op == _PRODUCT:
        return held * value
    is_beyond = value < held if op == _MIN else value > held
    extreme = value if is_beyond else held
    # Adding passes a NaN on. A second choice would compile to a masked store, which is slow.
    return extreme + value if math.isnan(value) else extreme


@inlined
def _fold(op: int, values: Array, lanes: Array) -> None:
    for start in range(0, values.size, lanes.size):
        for lane in range(np.uint64(min(lanes.size, values.size - start))):
            lanes[lane] = _combine(op, lanes[lane], values[np.uint64(start) + lane])


@kernel
def fold(op: int, values: Array, lanes: Array) -> None:
    """Combine each run of `lanes.size` values with the lanes. A constant `op` lets the loop use vectors."""
    if op == _SUM:
        _fold(_SUM, values, lanes)
    elif op == _PRODUCT:
        _fold(_PRODUCT, values, lanes)
    elif op == _MIN:
        _fold(_MIN, values, lanes)
    else:
        _fold(_MAX, values, lanes)

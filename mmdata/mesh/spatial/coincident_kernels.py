"""The compiled loop that finds which points of a plane lie in any of its triangles."""

import numpy as np

from mmdata.mesh.jit import kernel
from mmdata.mesh.tensors.arrays import Array

# A point on the edge between two triangles must not fall through.
_SLACK = 1e-9


@kernel
def mark_covered(covered: Array, xs: Array, ys: Array, triangles: Array) -> None:
    """`xs` is sorted, so each triangle tries only the points in its own strip."""
    for corners in triangles:
        ax, ay = corners[0, 0], corners[0, 1]
        bx, by, cx, cy = corners[1, 0] - ax, corners[1, 1] - ay, corners[2, 0] - ax, corners[2, 1] - ay
        area = bx * cy - by * cx
        if area == 0:
            continue
        left, right = ax + min(0.0, bx, cx), ax + max(0.0, bx, cx)
        margin = _SLACK * (right - left)
        for at in range(np.searchsorted(xs, left - margin), np.searchsorted(xs, right + margin)):
            x, y = xs[at] - ax, ys[at] - ay
            to_b, to_c = (x * cy - y * cx) / area, (y * bx - x * by) / area
            if min(to_b, to_c, 1 - to_b - to_c) >= -_SLACK:
                covered[at] = True

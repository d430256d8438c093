"""The compiled loops of large draws. They round as the torch code does that they stand in for."""

import math
from typing import Any

import numpy as np
from numba.core import types
from numba.extending import intrinsic

from mmdata.mesh.jit import inlined, kernel, prefetch
from mmdata.mesh.tensors.arrays import Array

# How many rows ahead a gather asks for its memory.
_AHEAD = 24


def _multiply_add(typing_context: Any, left: Any, right: Any, added: Any) -> Any:
    double = types.float64
    return double(double, double, double), lambda context, builder, signature, args: builder.fma(*args)


# torch's cross products and norms round a product and a sum together.
_fma: Any = intrinsic(_multiply_add)


@inlined
def _edge(points: Array, start: Any, end: Any) -> tuple[Any, Any, Any]:
    x = np.float64(points[end, 0]) - points[start, 0]
    y = np.float64(points[end, 1]) - points[start, 1]
    z = np.float64(points[end, 2]) - points[start, 2]
    return x, y, z


@inlined
def _area_vector(points: Array, a: Any, b: Any, c: Any) -> tuple[Any, Any, Any, float]:
    """Return a triangle's normal and its length, which is twice the area."""
    (ux, uy, uz), (vx, vy, vz) = _edge(points, a, b), _edge(points, a, c)
    x, y, z = _fma(uy, vz, -(uz * vy)), _fma(uz, vx, -(ux * vz)), _fma(ux, vy, -(uy * vx))
    return x, y, z, math.sqrt(_fma(z, z, _fma(y, y, x * x)))


@inlined
def _corners(triangles: Array, row: int) -> tuple[Any, Any, Any]:
    # Unsigned, so that a negative one is too large.
    return np.uint64(triangles[row, 0]), np.uint64(triangles[row, 1]), np.uint64(triangles[row, 2])


@kernel
def sum_areas(points: Array, triangles: Array, sums: Array) -> bool:
    """Fill `sums` with the running sum of twice the areas. Return False at a corner that is out of range."""
    total = 0.0
    for row in range(len(triangles)):
        a, b, c = _corners(triangles, row)
        if max(a, b, c) >= np.uint64(len(points)):
            return False
        total += _area_vector(points, a, b, c)[3]
        sums[row] = total
    return True


@kernel
def search(sums: Array, targets: Array) -> Array:
    """Do what `np.searchsorted` does, for targets up to the last sum.

    All the searches take each step together, so that their waits for memory overlap.
    """
    found, width = np.zeros(len(targets), np.uint64), len(sums)
    while width > 1:
        half, before = np.uint64(width // 2), np.uint64(width // 2 - 1)
        for row in range(len(targets)):
            prefetch(sums, found[row] + before)
        for row in range(len(targets)):
            found[row] += half * np.uint64(sums[found[row] + before] < targets[row])
        width -= width // 2
    return found.view(np.int64)


@kernel
def place_points(points: Array, triangles: Array, weights: Array, places: Array, normals: Array) -> None:
    """Blend each triangle's corners, which are in range, and find its unit normal."""
    for row in range(len(triangles)):
        for corner in _corners(triangles, min(row + _AHEAD, len(triangles) - 1)):
            prefetch(points, np.uint64(3) * corner)
        a, b, c = _corners(triangles, row)
        x, y, z, length = _area_vector(points, a, b, c)
        length = 1.0 if length == 0 else length
        normals[row, 0], normals[row, 1], normals[row, 2] = x / length, y / length, z / length
        for axis in range(3):
            # torch's sums start from zero, and so are never -0.
            place = 0.0 + points[a, axis] * weights[row, 0] + points[b, axis] * weights[row, 1]
            places[row, axis] = place + points[c, axis] * weights[row, 2]

"""The compiled loop of farthest-point sampling."""

import numpy as np

from mmdata.mesh.jit import kernel
from mmdata.mesh.tensors.arrays import Array


@kernel
def farthest_order(coordinates: Array, first: int, n: int) -> Array:
    """Return `n` distinct ids, each the point farthest from those before. `coordinates` is (axes, points)."""
    n_points = coordinates.shape[1]
    order = np.empty(n, np.int64)
    nearest, distances = np.full(n_points, np.inf), np.empty(n_points)
    chosen = first
    for step in range(n):
        order[step] = chosen
        distances[:] = 0
        for axis in range(coordinates.shape[0]):
            values, centre = coordinates[axis], coordinates[axis, chosen]
            for point in range(n_points):
                distances[point] += (values[point] - centre) ** 2
        # Below zero, so that it is not chosen again ahead of another point at the same place.
        distances[chosen] = -1
        farthest = -1.0
        for point in range(n_points):
            distance = distances[point] if distances[point] < nearest[point] else nearest[point]
            nearest[point] = distance
            if distance > farthest:
                farthest, chosen = distance, point
    return order

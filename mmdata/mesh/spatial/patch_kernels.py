"""The compiled search for patches."""

import numpy as np

from mmdata.mesh.jit import inlined, kernel
from mmdata.mesh.tensors.arrays import Array


@inlined
def _fill_nearest(distances: Array, kept: Array, nearest: Array) -> None:
    """Sort the smallest distances into `kept`, and their ids into `nearest`."""
    kept[:] = np.inf
    for point in range(len(distances)):
        if distances[point] < kept[-1]:
            place = len(kept) - 1
            while place > 0 and kept[place - 1] > distances[point]:
                kept[place], nearest[place] = kept[place - 1], nearest[place - 1]
                place -= 1
            kept[place], nearest[place] = distances[point], point


@kernel
def fill_patches(coordinates: Array, centre: int, patches: Array) -> None:
    """Fill each row of `patches` with the points nearest to its centre. `coordinates` is (3, points)."""
    xs, ys, zs = coordinates[0], coordinates[1], coordinates[2]
    distances, to_centres = np.empty_like(xs), np.full_like(xs, np.inf)
    kept = np.empty(patches.shape[1], xs.dtype)
    for patch in patches:
        x, y, z = xs[centre], ys[centre], zs[centre]
        for point in range(len(xs)):
            dx, dy, dz = xs[point] - x, ys[point] - y, zs[point] - z
            distances[point] = dx * dx + dy * dy + dz * dz
            to_centres[point] = min(to_centres[point], distances[point])
        _fill_nearest(distances, kept, patch)
        centre = int(to_centres.argmax())

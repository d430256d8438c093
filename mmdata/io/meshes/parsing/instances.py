"""Placing the instances of a scene's part, and the limit on how much they may add to a small file."""

import numpy as np

from mmdata.limits import Limit
from mmdata.mesh.interop.scenes import normal_matrices, unit_vectors
from mmdata.mesh.splitting.ragged import Array

MAX_INSTANCED_NUMBERS = Limit("MMDATA_MAX_INSTANCED_NUMBERS", 50_000_000)
# The memory of an instance's matrix, and of the arrays of a part that is placed on its own, in numbers.
_MATRIX, _PART = 16, 128


class Instances:
    """The copies of one part. Each method returns the values of all copies, one copy after another.

    Args:
        matrices: The 4 x 4 transforms, indexed by instance and then by vertex. Only a skin has more than one
            transform on the second axis.
    """

    def __init__(self, matrices: Array) -> None:
        self.linear, self._shifts = matrices[..., :3, :3], matrices[..., :3, 3]
        self._normal_matrices, self.signs = normal_matrices(self.linear)

    def points(self, points: Array) -> Array:
        return np.asarray(_multiply(self.linear, points) + self._shifts).reshape(-1, 3)

    def normals(self, normals: Array) -> Array:
        return unit_vectors(_multiply(self._normal_matrices, normals).reshape(-1, 3))

    def tangents(self, tangents: Array) -> Array:
        return unit_vectors(_multiply(self.linear, tangents).reshape(-1, 3))

    def cells(self, cells: Array, n_points: int) -> Array:
        repeated = cells + n_points * np.arange(len(self.signs))[:, None, None]
        if cells.shape[1] == 3:
            # A mirror turns triangles inside out, and reversing them turns them back.
            mirrored = np.broadcast_to(self.signs, (len(self.signs), n_points))[:, cells[:, 0]] < 0
            repeated[mirrored] = repeated[mirrored][:, [0, 2, 1]]
        return np.asarray(repeated.reshape(-1, cells.shape[1]))

    def corner_values(self, values: Array) -> Array:
        """Repeat values that are indexed by triangle and corner, in the order of `cells`. Not for a skin."""
        return np.concatenate(np.stack([values, values[:, [0, 2, 1]]])[(self.signs[:, 0] < 0).astype(int)])


def _multiply(matrices: Array, vectors: Array) -> Array:
    if matrices.shape[1] == 1:
        return np.asarray(vectors @ matrices[:, 0].transpose(0, 2, 1))
    return np.asarray(matrices @ vectors[..., None])[..., 0]


def check_copies(n_numbers: int, n_matrices: int, n_parts: int = 0) -> None:
    """Refuse a scene whose copies add too many coordinates, indices and other numbers to the file's own."""
    MAX_INSTANCED_NUMBERS.check(
        n_numbers + _MATRIX * n_matrices + _PART * n_parts, "numbers in the scene's repeated parts"
    )

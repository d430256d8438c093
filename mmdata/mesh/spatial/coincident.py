"""Find cells that lie on one another. Positions are compared, since a mesh's blocks may share no points."""

import numpy as np
import torch
from torch import Tensor

from mmdata.mesh.tensors.fields import take_rows


def distinct_cells(points: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
    """Return the first of each set of cells whose corners are in the same places, and the set's size."""
    corners = take_rows(points, cells.flatten()).double().numpy(force=True)
    places = np.unique(corners, axis=0, return_inverse=True)[1].reshape(cells.shape)
    _, firsts, counts = np.unique(np.sort(places, axis=1), axis=0, return_index=True, return_counts=True)
    return torch.from_numpy(firsts).to(cells.device), torch.from_numpy(counts).to(cells.device)


def uncovered_triangles(corners: Tensor, n_covering: int, normal: Tensor) -> Tensor:
    """Return a mask of the first `n_covering` triangles, and of others whose centres lie in none of those.

    The triangles share a plane, and `corners` has the shape (3, n_triangles, 3). Equal corners would not be
    test enough: the two sides of a square face may be split along different diagonals.
    """
    kept = np.ones(corners.shape[1], dtype=bool)
    if 0 < n_covering < len(kept):
        from mmdata.mesh.spatial.coincident_kernels import mark_covered

        axes = normal.abs().argsort()[:2]
        flat = (corners - corners[0, 0])[..., axes].transpose(0, 1).contiguous().numpy(force=True)
        centres = flat[n_covering:].mean(1)
        order = centres[:, 0].argsort()
        covered = np.zeros(len(order), dtype=bool)
        xs, ys = np.ascontiguousarray(centres[order].T)
        mark_covered(covered, xs, ys, flat[:n_covering])
        kept[n_covering + order] = ~covered
    return torch.from_numpy(kept).to(corners.device)

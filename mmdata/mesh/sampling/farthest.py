"""Farthest-point sampling."""

import numpy as np
import torch
from torch import Tensor

from mmdata.errors import DataError
from mmdata.mesh.sampling.weights import NOT_FINITE

# Smaller leaves skip more points, but their loops are too short to make up for the visit.
LEAF_SIZE = 512


def farthest_point_ids(points: Tensor, n: int, rng: np.random.Generator) -> Tensor:
    """Pick `n` points: a random one, and then always the farthest from those picked so far."""
    from mmdata.mesh.sampling.farthest_kernels import build_tree, fill_order, find_boxes

    coordinates = np.empty(points.shape[::-1])
    torch.from_numpy(coordinates).copy_(points.detach().T)
    if not np.isfinite(coordinates).all():
        raise DataError(NOT_FINITE)
    ids = np.arange(len(points))
    # Even splits need at most half of these nodes. Very uneven ones use them up, and leave larger leaves.
    nodes = np.zeros((8 * len(ids) // LEAF_SIZE + 1, 3), np.int64)
    nodes = nodes[: build_tree(coordinates, ids, LEAF_SIZE, nodes)]
    first = int(np.argmax(ids == rng.integers(len(ids))))
    order = np.empty(min(n, len(ids)), np.int64)
    fill_order(coordinates, ids, nodes, find_boxes(coordinates, nodes), first, order)
    return torch.from_numpy(np.resize(order, n)).to(points.device)

"""Axis-aligned boxes: check the corners of one, and build the nested ones of a BVH."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmdata.errors import DataError
from mmdata.mesh.spatial.hilbert import cell_order
from mmdata.mesh.tensors.arrays import Array, cells_array, points_array
from mmdata.mesh.tensors.mesh_tensors import MeshTensors

# Cells in a leaf, and children of a node. It is part of the stored format.
FAN_OUT = 32


def as_box(lower: Any, upper: Any, n_dimensions: int | None = None) -> Tensor:
    """Return the corners as the rows of a float64 CPU tensor. A side may be infinite, or have length 0."""
    corners = _as_corner(lower, "lower"), _as_corner(upper, "upper")
    wanted = len(corners[0]) if n_dimensions is None else n_dimensions
    if any(len(corner) != wanted for corner in corners):
        raise DataError(
            f"lower and upper must each have {wanted} coordinates, "
            f"but have {len(corners[0])} and {len(corners[1])}"
        )
    if not (corners[0] <= corners[1]).all():
        raise DataError(
            f"lower must be at most upper on every axis, but they are {corners[0].tolist()} "
            f"and {corners[1].tolist()}"
        )
    return torch.stack(corners)


def _as_corner(corner: Any, name: str) -> Tensor:
    try:
        values = np.array(corner.tolist() if isinstance(corner, Tensor) else corner, np.float64)
    except (TypeError, ValueError):
        values = None
    if values is None or values.ndim != 1:
        raise DataError(f"{name} must be a list of numbers, one for each axis, not {corner!r}")
    return torch.from_numpy(values)


def level_sizes(n_cells: int) -> list[int]:
    """Return the number of boxes on each level from the root down, and then the number of cells."""
    sizes = [-(-n_cells // FAN_OUT), n_cells]
    while sizes[0] > 1:
        sizes.insert(0, -(-sizes[0] // FAN_OUT))
    return sizes


def build_bvh(mesh: MeshTensors) -> tuple[Array, Array]:
    """Return the `boxes` and the `order` of the mesh's BVH."""
    from mmdata.mesh.spatial.kernels import find_leaf_boxes

    points, cells = points_array(mesh), cells_array(mesh)
    order = cell_order(points, cells)
    leaves = np.empty((level_sizes(len(order))[-2], 2, points.shape[1]))
    leaves[:, 0], leaves[:, 1] = np.inf, -np.inf
    find_leaf_boxes(points, cells if len(cells) else np.arange(len(points))[:, None], order, FAN_OUT, leaves)
    levels = [leaves]
    while len(levels[0]) > 1:
        levels.insert(0, _parent_boxes(levels[0]))
    return np.concatenate(levels), order.astype(np.int32 if len(order) <= 2**31 else np.int64)


def _parent_boxes(boxes: Array) -> Array:
    starts = np.arange(0, len(boxes), FAN_OUT)
    return np.stack([np.minimum.reduceat(boxes[:, 0], starts), np.maximum.reduceat(boxes[:, 1], starts)], 1)

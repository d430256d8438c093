"""A bounding volume hierarchy. Its shape follows from the number of cells, so it needs no links."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from mmdata.errors import DataError
from mmdata.mesh.arrays import Array, cells_array, on_device_of, points_array
from mmdata.mesh.box import as_box
from mmdata.mesh.curve import cell_order
from mmdata.mesh.inputs import as_integers
from mmdata.mesh.structure import Structure

if TYPE_CHECKING:
    from mmdata.mesh.mesh import Mesh

# Cells in a leaf, and children of a node. It is part of the stored format.
FAN_OUT = 32
_DAMAGED = "the BVH is damaged:"


@dataclass(frozen=True, eq=False, repr=False)
class BVH(Structure):
    """Nested boxes around a mesh's cells, or around a cloud's points. `Mesh.bvh()` builds one.

    `order` lists the cells along a Hilbert curve. Each leaf holds the next 32 of them, and each node the
    next 32 of the level below. `boxes` has each one's lower and upper corner, level by level from the root.
    """

    boxes: Tensor
    order: Tensor

    def __post_init__(self) -> None:
        object.__setattr__(self, "order", as_integers(self.order, "order"))
        n_boxes = sum(_level_sizes(len(self.order))[:-1])
        is_table = isinstance(self.boxes, Tensor) and self.boxes.ndim == 3
        if not is_table or self.boxes.dtype != torch.float64 or self.boxes.shape[:2] != (n_boxes, 2):
            raise DataError(f"boxes must be a float64 tensor of shape ({n_boxes}, 2, n_dimensions)")

    def candidates(self, lower: Any, upper: Any) -> Tensor:
        """The ascending ids of every cell that meets the closed box, and of the others in their leaves."""
        lower, upper = as_box(lower, upper, self.boxes.shape[2]).to(self.boxes.device)
        *sizes, n_cells = _level_sizes(len(self.order))
        nodes = torch.zeros(1, dtype=torch.int64, device=self.boxes.device)
        for level in self.boxes.split(sizes):
            nodes = _children(nodes, len(level))
            boxes = level.index_select(0, nodes)
            if boxes.isnan().any():
                raise DataError(f"{_DAMAGED} one of its boxes has a NaN")
            nodes = nodes[((boxes[:, 0] <= upper) & (boxes[:, 1] >= lower)).all(dim=1)]
        ids: Tensor = self.order.index_select(0, _children(nodes, n_cells)).sort().values
        # A slice would count a negative id from the end, and keep a repeated one twice.
        if len(ids) and ((ids[0] < 0) | (ids[-1] >= n_cells) | (ids[1:] == ids[:-1]).any()):
            raise DataError(f"{_DAMAGED} its order must list each of 0 to {n_cells - 1} once")
        return ids.long()

    def __repr__(self) -> str:
        return f"BVH(n_cells={len(self.order)}, n_boxes={len(self.boxes)})"


def _level_sizes(n_cells: int) -> list[int]:
    """The number of boxes on each level from the root down, and then the number of cells."""
    sizes = [-(-n_cells // FAN_OUT), n_cells]
    while sizes[0] > 1:
        sizes.insert(0, -(-sizes[0] // FAN_OUT))
    return sizes


def _children(nodes: Tensor, level_size: int) -> Tensor:
    children = (nodes[:, None] * FAN_OUT + torch.arange(FAN_OUT, device=nodes.device)).flatten()
    return children[children < level_size]


def build(mesh: Mesh) -> BVH:
    points, cells = points_array(mesh), cells_array(mesh)
    order = cell_order(points, cells)
    levels = [_leaf_boxes(points, cells if len(cells) else np.arange(len(points))[:, None], order)]
    while len(levels[0]) > 1:
        levels.insert(0, _parent_boxes(levels[0]))
    order = order.astype(np.int32 if len(order) <= 2**31 else np.int64)
    return BVH(on_device_of(mesh, np.concatenate(levels)), on_device_of(mesh, order))


def _leaf_boxes(points: Array, cells: Array, order: Array) -> Array:
    from mmdata.mesh.spatial_kernels import find_leaf_boxes

    boxes = np.empty((_level_sizes(len(order))[-2], 2, points.shape[1]))
    boxes[:, 0], boxes[:, 1] = np.inf, -np.inf
    find_leaf_boxes(points, cells, order, FAN_OUT, boxes)
    return boxes


def _parent_boxes(boxes: Array) -> Array:
    starts = np.arange(0, len(boxes), FAN_OUT)
    return np.stack([np.minimum.reduceat(boxes[:, 0], starts), np.maximum.reduceat(boxes[:, 1], starts)], 1)

"""A bounding volume hierarchy. Its shape follows from the number of cells, so it needs no links."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mmdata.errors import DataError
from mmdata.mesh.saveable import Structure
from mmdata.mesh.spatial.box import FAN_OUT, as_box, level_sizes
from mmdata.mesh.tensors.inputs import as_integers

_DAMAGED = "the BVH is damaged:"


@dataclass(frozen=True, eq=False, repr=False)
class BVH(Structure):
    """Nested boxes around a mesh's cells, or around a cloud's points. `Mesh.bvh()` builds one.

    `order` lists the cells along a Hilbert curve. Each leaf holds the next 32 of them, and each node the
    next 32 of the level below. `boxes` has each one's lower and upper corner, level by level from the root.
    """

    _MEMBERS = ("boxes", "order")

    boxes: Tensor
    order: Tensor

    def __post_init__(self) -> None:
        self._assign(self.boxes, as_integers(self.order, "order"))
        n_boxes = sum(level_sizes(len(self.order))[:-1])
        is_table = isinstance(self.boxes, Tensor) and self.boxes.ndim == 3
        if not is_table or self.boxes.dtype != torch.float64 or self.boxes.shape[:2] != (n_boxes, 2):
            raise DataError(f"boxes must be a float64 tensor of shape ({n_boxes}, 2, n_dimensions)")

    def candidates(self, lower: Any, upper: Any) -> Tensor:
        """Return the sorted ids of the cells in every leaf whose box meets the closed box."""
        lower, upper = as_box(lower, upper, self.boxes.shape[2]).to(self.boxes.device)
        *sizes, n_cells = level_sizes(len(self.order))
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


def _children(nodes: Tensor, level_size: int) -> Tensor:
    children = (nodes[:, None] * FAN_OUT + torch.arange(FAN_OUT, device=nodes.device)).flatten()
    return children[children < level_size]

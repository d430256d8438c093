"""The Mesh class."""

from typing import Any

import torch
from tensordict import TensorDict


class Mesh:
    """Points, simplex cells, and the fields on them."""

    def __init__(
        self, points: Any, cells: Any = None, point_data: Any = None, cell_data: Any = None, global_data: Any = None
    ) -> None:
        self.points = torch.as_tensor(points)
        self.cells = torch.empty((0, 3), dtype=torch.int64) if cells is None else torch.as_tensor(cells)
        self.point_data = TensorDict(point_data or {}, batch_size=[self.n_points])
        self.cell_data = TensorDict(cell_data or {}, batch_size=[self.n_cells])
        self.global_data = TensorDict(global_data or {}, batch_size=[])

    @property
    def n_points(self) -> int:
        return self.points.shape[0]

    @property
    def n_cells(self) -> int:
        return self.cells.shape[0]

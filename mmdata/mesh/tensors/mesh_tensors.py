"""The form in which algorithms take and return a mesh, so that they need not import `Mesh`."""

from typing import NamedTuple

import torch
from tensordict import TensorDict
from torch import Tensor


class MeshTensors(NamedTuple):
    """The five members of a `Mesh`, which are known to fit together. Cell indices are not yet checked."""

    points: Tensor
    cells: Tensor
    point_data: TensorDict
    cell_data: TensorDict
    global_data: TensorDict

    @property
    def n_points(self) -> int:
        return self.points.shape[0]

    @property
    def n_cells(self) -> int:
        return self.cells.shape[0]

    @property
    def device(self) -> torch.device:
        return self.points.device

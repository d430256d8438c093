"""Check a mesh's cell indices, and give its points and cells as the NumPy arrays that kernels take."""

from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from mmdata.errors import DataError
from mmdata.mesh.tensors.mesh_tensors import MeshTensors

Array: TypeAlias = np.ndarray[Any, Any]


def points_array(mesh: MeshTensors) -> Array:
    points = mesh.points.detach().cpu()
    return np.ascontiguousarray((points if points.dtype == torch.float32 else points.double()).numpy())


def cells_array(mesh: MeshTensors) -> Array:
    """Return the cells as int32 or int64, checked for range."""
    dtype = np.int32 if mesh.cells.dtype == torch.int32 else np.int64
    cells = np.ascontiguousarray(mesh.cells.cpu().numpy(), dtype)
    if cells.size and (cells.min() < 0 or cells.max() >= mesh.n_points):
        raise cells_out_of_range(cells, mesh.n_points)
    return cells


def cells_out_of_range(cells: Tensor | Array, n_points: int) -> DataError:
    lowest, highest = int(cells.min()), int(cells.max())
    return DataError(
        f"a cell refers to point {lowest if lowest < 0 else highest}, which is out of range "
        f"for a mesh with {n_points} points"
    )

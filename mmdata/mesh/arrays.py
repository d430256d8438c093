"""A mesh's points and cells as NumPy arrays, in the forms that the kernels of its structures take."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import torch

from mmdata.mesh.selection import cells_out_of_range

if TYPE_CHECKING:
    from mmdata.mesh.mesh import Mesh

Array: TypeAlias = np.ndarray[Any, Any]


def points_array(mesh: Mesh) -> Array:
    points = mesh.points.detach().cpu()
    return np.ascontiguousarray((points if points.dtype == torch.float32 else points.double()).numpy())


def cells_array(mesh: Mesh) -> Array:
    """The cells as int32 or int64, checked for range."""
    dtype = np.int32 if mesh.cells.dtype == torch.int32 else np.int64
    cells = np.ascontiguousarray(mesh.cells.cpu().numpy(), dtype)
    if cells.size and (cells.min() < 0 or cells.max() >= mesh.n_points):
        raise cells_out_of_range(torch.from_numpy(cells), mesh.n_points)
    return cells


def on_device_of(mesh: Mesh, array: Array) -> torch.Tensor:
    return torch.from_numpy(array).to(mesh.device)

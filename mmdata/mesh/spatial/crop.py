"""Keep what lies in a box."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from mmdata.mesh.slicing.operations import compact, slice_cells, slice_points
from mmdata.mesh.spatial.box import as_box
from mmdata.mesh.tensors.mesh_tensors import MeshTensors


def crop(mesh: MeshTensors, lower: Any, upper: Any, candidates: Callable[..., Tensor] | None) -> MeshTensors:
    """Crop to the box. `candidates` is that method of the mesh's BVH, if it has one."""
    # A mesh without points may have any shape: `Mesh([])` is an empty boundary of a flat domain too.
    box = as_box(lower, upper, mesh.points.shape[1] if mesh.n_points else None)
    if not mesh.n_points:
        return slice_points(mesh, [])
    if mesh.points.is_floating_point():
        # So that a float32 point at 0.1 is on the side that ends at 0.1.
        box = box.to(mesh.points.dtype)
    if not mesh.n_cells:
        return _points_inside(mesh if candidates is None else slice_points(mesh, candidates(*box)), box)
    near = mesh if candidates is None else _used_part(slice_cells(mesh, candidates(*box)))
    return _used_part(_points_inside(near, box))


def _points_inside(mesh: MeshTensors, box: Tensor) -> MeshTensors:
    lower, upper = box.to(mesh.device)
    points = mesh.points.detach().to(box.dtype)
    return slice_points(mesh, ((points >= lower) & (points <= upper)).all(dim=1))


def _used_part(mesh: MeshTensors) -> MeshTensors:
    # With no cell left, `compact` would take the mesh for a cloud and keep its points.
    return compact(mesh) if mesh.n_cells else slice_points(mesh, [])

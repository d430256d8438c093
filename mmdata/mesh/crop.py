"""Keep what lies in a box."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torch import Tensor

from mmdata.mesh import cache
from mmdata.mesh.box import as_box

if TYPE_CHECKING:
    from mmdata.mesh.mesh import Mesh


def crop(mesh: Mesh, lower: Any, upper: Any) -> Mesh:
    # A mesh without points may have any shape: `Mesh([])` is an empty boundary of a flat domain too.
    box = as_box(lower, upper, mesh.points.shape[1] if mesh.n_points else None)
    if not mesh.n_points:
        return mesh.slice_points([])
    if mesh.points.is_floating_point():
        # So that a float32 point at 0.1 is on the side that ends at 0.1.
        box = box.to(mesh.points.dtype)
    tree = cache.peek(mesh, cache.BOXES)
    if not mesh.n_cells:
        return _points_inside(mesh if tree is None else mesh.slice_points(tree.candidates(*box)), box)
    near = mesh if tree is None else _used_part(mesh.slice_cells(tree.candidates(*box)))
    return _used_part(_points_inside(near, box))


def _points_inside(mesh: Mesh, box: Tensor) -> Mesh:
    lower, upper = box.to(mesh.device)
    points = mesh.points.detach().to(box.dtype)
    return mesh.slice_points(((points >= lower) & (points <= upper)).all(dim=1))


def _used_part(mesh: Mesh) -> Mesh:
    # With no cell left, `compact` would take the mesh for a cloud and keep its points.
    return mesh.compact() if mesh.n_cells else mesh.slice_points([])

"""Choose what a picture shows of the inside of a mesh."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mmdata.errors import DataError
from mmdata.mesh.rendering.render import in_3d
from mmdata.mesh.slicing.operations import compact, slice_points
from mmdata.mesh.spatial.section import Plane, bounding_box, section
from mmdata.mesh.tensors.mesh_tensors import MeshTensors

# A cloud's cut is this share of its points, or all of a small cloud. So it is thin where they are dense.
_SLAB_SHARE = 0.15
_FEWEST_IN_SLAB = 64


def all_points(parts: Sequence[MeshTensors]) -> Tensor:
    return torch.cat([part.points.detach().double() for part in parts if part.n_points])


def middle_of(parts: Sequence[MeshTensors]) -> Tensor:
    """Return the median of the points. That is near a simulation's body, where its mesh is refined."""
    points = all_points(parts)
    # torch takes the lower of two middle values, which for a single box is its side.
    return points.median(0).values / 2 - (-points).median(0).values / 2


def cut_through_middle(parts: Sequence[MeshTensors], axis: int) -> list[MeshTensors]:
    """Cut all parts across the axis. Raise DataError if that would give an empty picture."""
    parts = [in_3d(compact(part)) for part in parts if part.n_points]
    if not parts:
        return []
    bounding_box(parts)  # Refuses coordinates that are not finite.
    cuts = cut_parts(parts, middle_of(parts), axis)
    if not any(part.n_points for part in cuts):
        raise DataError("the cut passes between the pieces of the mesh: choose a plane with CutPlane instead")
    return cuts


def cut_parts(parts: Sequence[MeshTensors], origin: Tensor, axis: int) -> list[MeshTensors]:
    """Return what each part, which has points in 3D, has in the plane across the axis."""
    plane = Plane(origin, torch.eye(3).to(origin)[axis])
    return [_cut(part, plane) for part in parts]


def _cut(part: MeshTensors, plane: Plane) -> MeshTensors:
    distances = plane.distances(part.points).abs()
    if not distances.any():
        return part
    if part.n_cells and part.cells.shape[1] > 1:
        return section(part, plane)
    n_kept = min(part.n_points, max(_FEWEST_IN_SLAB, round(_SLAB_SHARE * part.n_points)))
    return slice_points(part, distances <= distances.kthvalue(n_kept).values)

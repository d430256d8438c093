"""The mesh transform that replaces a mesh with its section by a plane."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from mmdata.errors import DataError
from mmdata.mesh.any_mesh import SameMesh, count_points, map_parts, parts_of
from mmdata.mesh.mesh import Mesh, tensors_of
from mmdata.mesh.spatial.section import Plane, bounding_box, rounding_error, section
from mmdata.mesh.tensors.mesh_tensors import MeshTensors
from mmdata.transforms.meshes.arguments import argument_error, as_numbers


@dataclass(frozen=True)
class CutPlane:
    """Replace a mesh with its section: triangles for a volume, segments for a surface, points for a curve.

    Float point fields and colours are interpolated, other point fields come from the nearer end of the cut
    edge, and cell fields from the cut cell. A face in the plane appears once, with the fields of the cell
    that the normal points into if it has two. One plane cuts all parts of a DomainMesh, and a part that it
    misses or that is a cloud becomes empty. A mesh with no cells to cut, or a plane that misses the whole
    mesh, raises DataError.

    Args:
        origin: A point of the plane. By default the centre of each mesh's bounding box.
        normal: The direction that the section's triangles face. A mesh in 2D needs two numbers.
    """

    origin: Sequence[float] | None = None
    normal: Sequence[float] = (0, 0, 1)

    def __post_init__(self) -> None:
        normal = as_numbers(self, "normal", self.normal)
        if len(normal) not in (2, 3) or not 0 < math.hypot(*normal) < math.inf:
            raise argument_error(self, "normal", "2 or 3 finite numbers that are not all zero", self.normal)
        object.__setattr__(self, "normal", normal)
        if self.origin is not None:
            origin = as_numbers(self, "origin", self.origin, len(normal))
            if not all(map(math.isfinite, origin)):
                raise argument_error(self, "origin", "finite", self.origin)
            object.__setattr__(self, "origin", origin)

    def __call__(self, mesh: SameMesh) -> SameMesh:
        parts = [tensors_of(part) for part in parts_of(mesh) if part.n_points]
        self._check(parts)
        lowest, highest = bounding_box(parts)
        origin = lowest / 2 + highest / 2 if self.origin is None else lowest.new_tensor(self.origin)
        plane = Plane(origin, lowest.new_tensor(self.normal) / math.hypot(*self.normal))
        to_cut = [part.points for part in parts if _can_be_cut(part)]
        if all(plane.distances(points).abs().max() <= rounding_error(points) for points in to_cut):
            raise DataError(
                f"the whole mesh lies in CutPlane's plane: give a normal other than {self.normal}"
            )
        cut = map_parts(mesh, lambda part: _cut(part, plane))
        if not count_points(cut):
            raise DataError(
                f"CutPlane's plane through {_shown(origin)} with the normal {self.normal} cuts no cell of "
                f"the mesh, which reaches from {_shown(lowest)} to {_shown(highest)}"
            )
        return cut

    def _check(self, parts: Sequence[MeshTensors]) -> None:
        if not parts:
            raise DataError("CutPlane cannot cut a mesh that has no points")
        if not any(map(_can_be_cut, parts)):
            raise DataError(
                "CutPlane needs cells to cut, and the mesh is a cloud. Cut before sampling points, or keep a "
                "slab of the cloud with Crop"
            )
        for part in parts:
            if (dimensions := part.points.shape[1]) != len(self.normal):
                raise DataError(
                    f"CutPlane's normal has {len(self.normal)} numbers, and the points have {dimensions}"
                )
            if part.n_cells and part.cells.shape[1] > dimensions + 1:
                raise DataError("CutPlane cannot cut tetrahedra whose points are in 2D")


def _can_be_cut(part: MeshTensors) -> bool:
    return part.n_cells > 0 and part.cells.shape[1] > 1


def _cut(part: Mesh, plane: Plane) -> Mesh:
    if _can_be_cut(tensors := tensors_of(part)):
        return Mesh(*section(tensors, plane))
    return part.slice_points([]) if part.n_points else part


def _shown(point: torch.Tensor) -> str:
    return f"({', '.join(f'{value:.7g}' for value in point.tolist())})"

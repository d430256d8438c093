"""Deterministic transforms of a mesh's points and cells."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from mmdata.errors import Code, DataError
from mmdata.mesh.any_mesh import SameMesh, fields_of, map_parts, parts_of
from mmdata.mesh.mesh import Mesh
from mmdata.mesh.spatial.normalize import into_unit_ball
from mmdata.mesh.tensors.named_fields import matches_any
from mmdata.transforms.meshes.arguments import as_numbers


@dataclass(frozen=True)
class Compact:
    """Drop the points that no cell uses. A cloud is unchanged."""

    def __call__(self, mesh: SameMesh) -> SameMesh:
        return map_parts(mesh, Mesh.compact)


@dataclass(frozen=True)
class Normalize:
    """Centre the bounding box on the origin and scale the mesh into the unit ball. Fields are unchanged.

    The parts of a DomainMesh share one centre and one scale.

    Args:
        record: Keep `center` and `scale` in `global_data`, such that `original = points * scale + center`.
            Without them, nothing shows the mesh's size and place. A mesh that already has either name, from
            its file or from an earlier `Normalize`, is a DataError.
    """

    record: bool = field(default=False, metadata={"omit_default": True})

    def __call__(self, mesh: SameMesh) -> SameMesh:
        fit = into_unit_ball([part.points for part in parts_of(mesh)])
        mesh = map_parts(mesh, lambda part: part.replace(points=fit(part.points)))
        if not self.record:
            return mesh
        recorded = {"center": fit.center, "scale": fit.scale}
        for each in fields_of(mesh):
            if each.is_global and matches_any(each.name, recorded):
                raise DataError(
                    f"Normalize(record=True) would replace the mesh's {each.name!r}. Record in one Normalize "
                    "only, and drop a value of the file's own with SelectFields first",
                    code=Code.BAD_FIELD,
                )
        return mesh.replace(global_data=dict(mesh.global_data.items()) | recorded)


@dataclass(frozen=True)
class Crop:
    """Keep what `mesh.crop(lower, upper)` keeps. Each corner has a number for each dimension."""

    lower: Sequence[float]
    upper: Sequence[float]

    def __post_init__(self) -> None:
        object.__setattr__(self, "lower", as_numbers(self, "lower", self.lower))
        object.__setattr__(self, "upper", as_numbers(self, "upper", self.upper, len(self.lower)))
        if any(low > high for low, high in zip(self.lower, self.upper, strict=True)):
            raise DataError(f"Crop needs lower to be at most upper, not {self.lower} and {self.upper}")

    def __call__(self, mesh: SameMesh) -> SameMesh:
        # An empty boundary need not have the dimensions of its domain.
        return map_parts(mesh, lambda part: part.crop(self.lower, self.upper) if part.n_points else part)


@dataclass(frozen=True)
class Reorder:
    """As `mesh.reorder`, sort cells along a space-filling curve, so that a block of cells is a region."""

    keep_ids: bool = False

    def __call__(self, mesh: SameMesh) -> SameMesh:
        return map_parts(mesh, lambda part: part.reorder(keep_ids=self.keep_ids))

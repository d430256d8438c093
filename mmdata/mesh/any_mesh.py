"""Treat a Mesh as a domain of one part, so that an algorithm is written once for both."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from mmdata.mesh.domain import AnyMesh, DomainMesh
from mmdata.mesh.mesh import Mesh
from mmdata.mesh.tensors.named_fields import PLACES, Field, named_leaves, rewrite_group

SameMesh = TypeVar("SameMesh", Mesh, DomainMesh, AnyMesh)


def parts_of(mesh: AnyMesh) -> list[Mesh]:
    """Return a domain's interior and then its boundaries, or a Mesh as its only part."""
    return mesh.parts() if isinstance(mesh, DomainMesh) else [mesh]


def count_points(mesh: AnyMesh) -> int:
    return sum(part.n_points for part in parts_of(mesh))


def map_parts(mesh: SameMesh, function: Callable[[Mesh], Mesh]) -> SameMesh:
    return mesh.map(function) if isinstance(mesh, DomainMesh) else function(mesh)


def shared_dimensions(mesh: AnyMesh) -> int:
    """Return the number of coordinates of a point, ignoring parts that have no points."""
    parts = parts_of(mesh)
    return next((part for part in parts if part.n_points), parts[0]).points.shape[1]


def fields_of(mesh: AnyMesh) -> Iterator[Field]:
    """Yield the fields of every part, and then a domain's own global data."""
    for part in parts_of(mesh):
        for place in PLACES:
            yield from named_leaves(getattr(part, place), place)
    if isinstance(mesh, DomainMesh):
        yield from named_leaves(mesh.global_data, "global_data")


def rewrite_fields(mesh: SameMesh, function: Callable[[Field], Any]) -> SameMesh:
    """Return the mesh with `function(field)` as the value of each field. None drops the field."""

    def rewrite(part: Mesh) -> Mesh:
        return part.replace(**{name: rewrite_group(getattr(part, name), name, function) for name in PLACES})

    mesh = map_parts(mesh, rewrite)
    if isinstance(mesh, DomainMesh):
        return mesh.replace(global_data=rewrite_group(mesh.global_data, "global_data", function))
    return mesh

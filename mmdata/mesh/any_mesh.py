"""Treat a Mesh as a domain of one part, so that an algorithm is written once for both."""

from collections.abc import Callable
from typing import TypeVar

from mmdata.mesh.domain import AnyMesh, DomainMesh
from mmdata.mesh.mesh import Mesh

SameMesh = TypeVar("SameMesh", Mesh, DomainMesh, AnyMesh)


def parts_of(mesh: AnyMesh) -> list[Mesh]:
    """The interior, then the boundaries."""
    return mesh.parts() if isinstance(mesh, DomainMesh) else [mesh]


def map_parts(mesh: SameMesh, function: Callable[[Mesh], Mesh]) -> SameMesh:
    return mesh.map(function) if isinstance(mesh, DomainMesh) else function(mesh)


def shared_dimensions(mesh: AnyMesh) -> int:
    """How many coordinates a point has. A part without points has no say."""
    parts = parts_of(mesh)
    return next((part for part in parts if part.n_points), parts[0]).points.shape[1]

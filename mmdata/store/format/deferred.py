"""What stands in a sample for a value that is made only when the sample is read."""

from dataclasses import dataclass
from typing import Any

from mmdata.mesh.domain import AnyMesh, DomainMesh
from mmdata.mesh.mesh import Mesh


@dataclass(frozen=True)
class Deferred:
    """It is stored as `{kind: parts}`. `size` is a mesh's number of points, or a tensor's length."""

    kind: str
    parts: list[Any]
    size: int

    def __len__(self) -> int:
        return self.size


class MeshWasRead(BaseException):
    """No `Exception`, so that a transform which catches those cannot hide that it looked."""


class Sealed:
    """A Deferred that passes for a mesh, and raises MeshWasRead when anything of the mesh is asked for."""

    deferred: Deferred

    def __getattribute__(self, name: str) -> Any:
        if name not in ("deferred", "__class__"):
            raise MeshWasRead
        return object.__getattribute__(self, name)


class _SealedMesh(Sealed, Mesh):
    pass


class _SealedDomain(Sealed, DomainMesh):
    pass


def sealed(deferred: Deferred, like: AnyMesh) -> AnyMesh:
    mesh: Any = object.__new__(_SealedDomain if isinstance(like, DomainMesh) else _SealedMesh)
    mesh.deferred = deferred
    stand_in: AnyMesh = mesh
    return stand_in

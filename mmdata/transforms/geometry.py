"""Mesh transforms that draw no random numbers."""

from dataclasses import dataclass

from mmdata.mesh.mesh import Mesh
from mmdata.mesh.normalize import normalize


@dataclass(frozen=True)
class Compact:
    """Drop the points that no cell uses. A cloud is unchanged."""

    def __call__(self, mesh: Mesh) -> Mesh:
        return mesh.compact()


@dataclass(frozen=True)
class Normalize:
    """Centre the bounding box on the origin and scale the mesh into the unit ball. Fields are unchanged."""

    def __call__(self, mesh: Mesh) -> Mesh:
        return normalize(mesh)

"""Mesh transforms that distort a mesh a little at random, for training only."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch

from mmdata.errors import DataError
from mmdata.mesh.any_mesh import SameMesh, map_parts, rewrite_fields, shared_dimensions
from mmdata.mesh.mesh import Mesh
from mmdata.mesh.spatial.scaling import scale_field, scale_points
from mmdata.mesh.tensors.inputs import float_dtype
from mmdata.transforms.meshes.arguments import Seedable, require_number


@dataclass(frozen=True)
class RandomScale(Seedable):
    """Scale a mesh about the origin by a random factor. The parts of a DomainMesh share the factor.

    Fields stay as they are, and so does the `scale` that `Normalize` recorded, since the answers describe the
    mesh at its true size. Evaluation, `ask` and `predict` leave this step out, unless it has a `seed`.

    Args:
        low: The smallest factor. The factor's logarithm is uniform, so 1/2 is as likely as 2.
        high: The largest factor.
        per_axis: Draw a factor for each axis. Normals are then turned to stay normal, and keep their length.
        seed: Fixes the factor. Without it, the dataset draws anew for each row and epoch.
    """

    low: float = 0.8
    high: float = 1.25
    per_axis: bool = False
    seed: int | None = None

    augments: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number(self, "low")
        require_number(self, "high")
        if self.low > self.high:
            raise DataError(f"RandomScale needs low to be at most high, not {self.low} and {self.high}")

    def __call__(self, mesh: SameMesh, rng: np.random.Generator | None = None) -> SameMesh:
        shares = self._generator(rng).random(shared_dimensions(mesh) if self.per_axis else 1)
        factors = torch.from_numpy(float(self.low) * float(self.high / self.low) ** shares)
        if self.per_axis:
            mesh = rewrite_fields(mesh, lambda field: scale_field(field, factors))

        def scale(part: Mesh) -> Mesh:
            return part.replace(points=scale_points(part.points, factors)) if part.n_points else part

        return map_parts(mesh, scale)


@dataclass(frozen=True)
class Jitter(Seedable):
    """Add Gaussian noise to each coordinate of each point. Cells, normals and other fields stay as they are.

    Evaluation, `ask` and `predict` leave this step out, unless it has a `seed`.

    Args:
        std: The standard deviation, in the units of the points. The default suits a normalized mesh.
        clip: The most that a coordinate may move.
        seed: Fixes the noise. Without it, the dataset draws anew for each row and epoch.
    """

    std: float = 0.01
    clip: float | None = None
    seed: int | None = None

    augments: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number(self, "std", may_be_zero=True)
        if self.clip is not None:
            require_number(self, "clip", may_be_zero=True)

    def __call__(self, mesh: SameMesh, rng: np.random.Generator | None = None) -> SameMesh:
        generator = self._generator(rng)

        def jitter(part: Mesh) -> Mesh:
            noise = generator.normal(0, float(self.std), tuple(part.points.shape))
            if self.clip is not None:
                noise = noise.clip(-float(self.clip), float(self.clip))
            moves = torch.from_numpy(noise).to(part.device, float_dtype(part.points))
            return part.replace(points=part.points + moves)

        return map_parts(mesh, jitter)

"""Mesh transforms that keep a random part of a mesh."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np

from mmdata.errors import DataError
from mmdata.mesh.mesh import Mesh
from mmdata.mesh.sampling import sample_cells, sample_points
from mmdata.transforms.compose import keyed_generator


@dataclass(frozen=True)
class _Sampler:
    n: int
    seed: int | None = None

    def __post_init__(self) -> None:
        if not _is_integer(self.n) or self.n < 1:
            raise DataError(f"{type(self).__name__} needs n to be a positive integer, not {self.n!r}")
        if self.seed is not None and not _is_integer(self.seed):
            raise DataError(f"{type(self).__name__} needs seed to be an integer or None, not {self.seed!r}")

    @property
    def random(self) -> bool:
        return self.seed is None

    def _generator(self, rng: np.random.Generator | None) -> np.random.Generator:
        return rng if self.random and rng is not None else keyed_generator((self.seed or 0,))


@dataclass(frozen=True)
class SampleCells(_Sampler):
    """Keep a block of `n` consecutive cells, which may wrap around, and the points that they use.

    A mesh with at most `n` cells is only compacted, and a cloud gives a block of `n` points. With a `seed`,
    the same mesh always gives the same block; without, the dataset draws anew for each row and epoch.
    """

    def __call__(self, mesh: Mesh, rng: np.random.Generator | None = None) -> Mesh:
        return sample_cells(mesh, int(self.n), self._generator(rng))


@dataclass(frozen=True)
class SamplePoints(_Sampler):
    """Replace the cells, and their data, with a cloud of `n` points drawn by length, area or volume.

    Float point fields and uint8 `colors` are interpolated, and other fields come from the nearest corner. A
    surface also gives `point_data["normals"]`. A cloud gives a draw of its own points. With a `seed`, the
    same mesh always gives the same points; without, the dataset draws anew for each row and epoch.
    """

    def __call__(self, mesh: Mesh, rng: np.random.Generator | None = None) -> Mesh:
        return sample_points(mesh, int(self.n), self._generator(rng))


def _is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)

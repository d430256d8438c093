"""Mesh transforms that keep a random part of a mesh."""

from dataclasses import dataclass

import numpy as np

from mmdata.mesh.any_mesh import SameMesh
from mmdata.mesh.domain import DomainMesh
from mmdata.mesh.mesh import Mesh, tensors_of
from mmdata.mesh.sampling.points import cloud_of_points, farthest_point_ids, sample_points
from mmdata.mesh.spatial.skin import skin
from mmdata.mesh.tensors.textures import TEXTURE, without_texture
from mmdata.transforms.meshes.arguments import Seedable, require_integer
from mmdata.transforms.meshes.compose import keyed_generator


@dataclass(frozen=True)
class _Sampler(Seedable):
    n: int
    seed: int | None = None

    def __post_init__(self) -> None:
        require_integer(self, "n")
        super().__post_init__()

    def __call__(self, mesh: SameMesh, rng: np.random.Generator | None = None) -> SameMesh:
        rng = self._generator(rng)
        return self._sample_domain(mesh, rng) if isinstance(mesh, DomainMesh) else self._sample(mesh, rng)

    def _sample_domain(self, mesh: DomainMesh, rng: np.random.Generator) -> DomainMesh:
        """Seed each boundary's sample by its name, so that it does not depend on the other parts."""
        key = tuple(rng.integers(2**63, size=2))
        boundaries = {
            name: self._sample(part, keyed_generator(key, (0, *map(ord, name))))
            for name, part in mesh.boundaries.items()
        }
        return mesh.replace(interior=self._sample(mesh.interior, keyed_generator(key)), boundaries=boundaries)

    def _sample(self, mesh: Mesh, rng: np.random.Generator) -> Mesh:
        raise NotImplementedError


@dataclass(frozen=True)
class SampleCells(_Sampler):
    """Keep a block of `n` consecutive cells, which may wrap around, and the points that they use.

    A mesh with at most `n` cells is only compacted, and a cloud gives a block of `n` points. With a `seed`,
    the same mesh always gives the same block; without, the dataset draws anew for each row and epoch. Each
    part of a DomainMesh gives a block of its own.
    """

    def _sample(self, mesh: Mesh, rng: np.random.Generator) -> Mesh:
        if mesh.n_cells > self.n:
            return mesh.slice_cells(_draw_block(mesh.n_cells, int(self.n), rng)).compact()
        if not mesh.n_cells and mesh.n_points > self.n:
            return mesh.slice_points(_draw_block(mesh.n_points, int(self.n), rng))
        return mesh.compact()


@dataclass(frozen=True)
class SamplePoints(_Sampler):
    """Replace the cells with a cloud of `n` points drawn by length, area or volume.

    Float point fields and uint8 `colors` are interpolated, other point fields come from the nearest corner,
    and each point takes the fields of its cell. A surface also gives `point_data["normals"]`. With `surface`,
    tetrahedra are sampled on their outside, by area. A cloud gives a draw of its own points. `seed` and a
    DomainMesh are treated as by `SampleCells`. A cell field whose name a point field has gets the prefix
    `cell_`.
    """

    surface: bool = False

    def _sample(self, mesh: Mesh, rng: np.random.Generator) -> Mesh:
        if self.surface and mesh.n_cells:
            mesh = Mesh(*skin(tensors_of(mesh)))
        if not mesh.n_cells:
            return _untextured(mesh).slice_points(_draw_rows(mesh.n_points, int(self.n), rng))
        points, fields = sample_points(tensors_of(mesh), int(self.n), rng)
        return Mesh(points, point_data=fields, global_data=_untextured(mesh).global_data)


@dataclass(frozen=True)
class SampleFarthestPoints(_Sampler):
    """Keep a cloud of `n` of the mesh's own points, each the farthest from those before it.

    The first is random, and none repeats until all are used. Each point takes the fields of the first cell
    that uses it, and a surface gives normals. The time grows with `n` times the number of points, so put
    `SamplePoints` first for a large or coarse mesh. `seed` and a DomainMesh are treated as by `SampleCells`.
    """

    def _sample(self, mesh: Mesh, rng: np.random.Generator) -> Mesh:
        # The vertex colours are already the texture's colours at these points.
        mesh = _untextured(mesh).compact()
        if not mesh.n_points:
            return mesh
        ids = farthest_point_ids(mesh.points, int(self.n), rng)
        if not mesh.n_cells:
            return mesh.slice_points(ids)
        points, fields = cloud_of_points(tensors_of(mesh), ids)
        return Mesh(points, point_data=fields, global_data=mesh.global_data)


def _untextured(mesh: Mesh) -> Mesh:
    if TEXTURE not in mesh.global_data and TEXTURE not in mesh.cell_data:
        return mesh
    return Mesh(*without_texture(tensors_of(mesh)))


def _draw_block(n_rows: int, n: int, rng: np.random.Generator) -> slice | np.ndarray:
    """Draw `n` consecutive rows. They wrap around, so that every row is equally likely."""
    start = int(rng.integers(n_rows))
    return slice(start, start + n) if start + n <= n_rows else np.arange(start, start + n) % n_rows


def _draw_rows(n_rows: int, n: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `n` rows in random order. None repeats until all are used."""
    if n <= n_rows:
        return rng.choice(n_rows, n, replace=False)
    return np.resize(rng.permutation(n_rows), n if n_rows else 0)

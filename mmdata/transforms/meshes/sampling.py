"""Mesh transforms that keep a random part of a mesh."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mmdata.errors import DataError, suggest
from mmdata.limits import Limit
from mmdata.mesh.any_mesh import SameMesh, map_parts, parts_of
from mmdata.mesh.domain import AnyMesh, DomainMesh
from mmdata.mesh.mesh import Mesh, cached_size_sums, tensors_of
from mmdata.mesh.sampling import sizes
from mmdata.mesh.sampling.farthest import farthest_point_ids
from mmdata.mesh.sampling.points import cloud_of_points, sample_points
from mmdata.mesh.sampling.weights import BY_CELLS, BY_SIZE, draw_points
from mmdata.mesh.spatial.skin import skin
from mmdata.mesh.tensors.simplices import is_volume
from mmdata.mesh.tensors.textures import TEXTURE, without_texture
from mmdata.transforms.meshes.arguments import Seedable, argument_error, is_integer, require_integer
from mmdata.transforms.meshes.compose import keyed_generator

# The keys, beside the names of boundaries, of an argument that has a value for each part of a domain.
_INTERIOR, _OTHER_PARTS = "interior", "*"
_MAX_POINTS = Limit("MMDATA_MAX_SAMPLED_POINTS", 20_000_000)
# Samples one part, given its name.
_SamplePart = Callable[[str, Mesh, np.random.Generator], Mesh]


@dataclass(frozen=True)
class _Sampler(Seedable):
    n: int
    seed: int | None = None

    def __post_init__(self) -> None:
        require_integer(self, "n")
        super().__post_init__()

    def __call__(self, mesh: SameMesh, rng: np.random.Generator | None = None) -> SameMesh:
        return _sample_parts(mesh, self._generator(rng), lambda _, part, rng: self._sample(part, rng))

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
class SamplePoints(Seedable):
    """Replace the cells with a cloud of `n` random points.

    Float point fields and uint8 `colors` are interpolated, other point fields come from the nearest corner,
    and each point takes the fields of its cell. A cell field whose name a point field has gets the prefix
    `cell_`. A textured mesh gives the texture's colour at each point, and a surface also gives
    `point_data["normals"]`. A cloud gives a draw of its own points.

    Args:
        n: The number of points, for each part of a DomainMesh. A dict gives each part its own number, as in
            `{"interior": 4096, "wall": 4096}`. It must name every part, or have the key "*" for the rest.
            A number of 0 empties a part.
        seed: Fixes the draw. Without it, the dataset draws anew for each row and epoch.
        surface: Sample tetrahedra on their outside.
        weights: How likely a cell is to get a point. "size" is by length, area or volume. "cells" makes all
            cells equally likely, which follows a mesh's refinement. The name of a point or cell field goes
            by that field's magnitude, whatever the cell's size. A dict gives each part its own weights.
        repeat: Whether a cloud of fewer than `n` points repeats them to give `n`.
    """

    n: int | Mapping[str, int]
    seed: int | None = None
    surface: bool = False
    weights: str | Mapping[str, str] = field(default=BY_SIZE, metadata={"omit_default": True})
    repeat: bool = field(default=True, metadata={"omit_default": True})

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.n, Mapping):
            self._check_parts("n", "a count of 0 or more", lambda n: is_integer(n) and n >= 0)
            if not any(self.n.values()):
                raise argument_error(self, "n", "above 0 for some part", self.n)
        else:
            require_integer(self, "n")
        counts = self.n.values() if isinstance(self.n, Mapping) else [self.n]
        _MAX_POINTS.check(sum(counts), "points for SamplePoints to draw")
        wanted = "'size', 'cells' or the name of a field"
        if isinstance(self.weights, Mapping):
            self._check_parts("weights", wanted, _is_name)
        elif not _is_name(self.weights):
            raise argument_error(self, "weights", wanted, self.weights)

    def _check_parts(self, argument: str, wanted: str, is_valid: Callable[[Any], bool]) -> None:
        given = getattr(self, argument)
        if not given or not all(isinstance(name, str) and is_valid(value) for name, value in given.items()):
            raise argument_error(self, argument, f"a dict from each part's name to {wanted}", given)
        # A sorted copy, so that equal transforms are written down alike.
        object.__setattr__(self, argument, dict(sorted(given.items())))

    def __hash__(self) -> int:
        values = (self.n, self.seed, self.surface, self.weights, self.repeat)
        return hash(tuple(tuple(each.items()) if isinstance(each, Mapping) else each for each in values))

    def __call__(self, mesh: SameMesh, rng: np.random.Generator | None = None) -> SameMesh:
        counts = self.counts(mesh)
        if isinstance(self.n, Mapping):
            _require_parts("n", self.n, mesh, [part.n_points > 0 for part in parts_of(mesh)])
        if isinstance(self.weights, Mapping):
            sampled = [part.n_points > 0 and n > 0 for part, n in zip(parts_of(mesh), counts, strict=True)]
            _require_parts("weights", self.weights, mesh, sampled)

        def sample(name: str, part: Mesh, rng: np.random.Generator) -> Mesh:
            try:
                return self._sample(
                    part, int(_for_part(self.n, name, 0)), _for_part(self.weights, name, BY_SIZE), rng
                )
            except DataError as error:
                if isinstance(mesh, Mesh):
                    raise
                raise DataError(
                    f"in the part {name!r}, {error.reason}{self._advice(name)}", code=error.code
                ) from None

        return _sample_parts(mesh, self._generator(rng), sample)

    def counts(self, mesh: AnyMesh) -> list[int]:
        """Return the number of points asked of each part of the mesh, with the interior first."""
        return [int(_for_part(self.n, name, 0)) for name in _part_names(mesh)]

    def prepared(self, mesh: SameMesh) -> SameMesh:
        """Return a mesh that gives the same draws sooner, with the work that all draws share already done."""
        names = iter(_part_names(mesh))

        def prepare(part: Mesh) -> Mesh:
            name = next(names)
            if not _for_part(self.n, name, 0) or part.n_cells < sizes.MANY_CELLS:
                return part
            # A new object, so that the caller's mesh gets no cache.
            part = self._drawn_from(part.replace())
            if _for_part(self.weights, name, BY_SIZE) == BY_SIZE:
                part.cache_sizes()
            return part

        return map_parts(mesh, prepare)

    def _advice(self, name: str) -> str:
        if isinstance(self.weights, Mapping) or self.weights in (BY_SIZE, BY_CELLS):
            return ""
        return f". A part can have its own weights: weights={ {name: BY_SIZE, _OTHER_PARTS: self.weights} }"

    def _drawn_from(self, mesh: Mesh) -> Mesh:
        return Mesh(*skin(tensors_of(mesh))) if self.surface and is_volume(tensors_of(mesh)) else mesh

    def _sample(self, mesh: Mesh, n: int, weights: str, rng: np.random.Generator) -> Mesh:
        if not n:
            return _untextured(mesh).slice_points([])
        mesh = self._drawn_from(mesh)
        if not mesh.n_cells:
            return _untextured(mesh).slice_points(draw_points(tensors_of(mesh), n, weights, rng, self.repeat))
        points, fields = sample_points(tensors_of(mesh), n, rng, weights, cached_size_sums(mesh))
        return Mesh(points, point_data=fields, global_data=_untextured(mesh).global_data)


@dataclass(frozen=True)
class SampleFarthestPoints(_Sampler):
    """Keep a cloud of `n` of the mesh's own points, each the farthest from those before it.

    The first is random, and none repeats until all are used. Each point takes the fields of the first cell
    that uses it, and a surface gives normals. Put `SamplePoints` first for a coarse mesh. `seed` and a
    DomainMesh are treated as by `SampleCells`.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        _MAX_POINTS.check(self.n, "points for SampleFarthestPoints to draw")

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


def _sample_parts(mesh: SameMesh, rng: np.random.Generator, sample: _SamplePart) -> SameMesh:
    return _sample_domain(mesh, rng, sample) if isinstance(mesh, DomainMesh) else sample(_INTERIOR, mesh, rng)


def _sample_domain(mesh: DomainMesh, rng: np.random.Generator, sample: _SamplePart) -> DomainMesh:
    """Seed each boundary's sample by its name, so that it does not depend on the other parts."""
    key = tuple(rng.integers(2**63, size=2))
    boundaries = {
        name: sample(name, part, keyed_generator(key, (0, *map(ord, name))))
        for name, part in mesh.boundaries.items()
    }
    return mesh.replace(
        interior=sample(_INTERIOR, mesh.interior, keyed_generator(key)), boundaries=boundaries
    )


def _part_names(mesh: AnyMesh) -> list[str]:
    return [_INTERIOR, *mesh.boundaries] if isinstance(mesh, DomainMesh) else [_INTERIOR]


def _for_part(given: Any, name: str, default: Any) -> Any:
    return given.get(name, given.get(_OTHER_PARTS, default)) if isinstance(given, Mapping) else given


def _require_parts(argument: str, given: Mapping[str, Any], mesh: AnyMesh, is_needed: list[bool]) -> None:
    """Refuse a name that is no part of the mesh, and a needed part that has no value."""
    names = _part_names(mesh)
    for name in given:
        if name != _OTHER_PARTS and name not in names:
            raise DataError(
                f"SamplePoints has {argument} for {name!r}, but the mesh has no such part. "
                f"{suggest(name, names)}"
            )
    missing = [name for name, needed in zip(names, is_needed, strict=True) if needed and name not in given]
    if missing and _OTHER_PARTS not in given:
        raise DataError(
            f"SamplePoints has no {argument} for the parts {missing}. Name each of them, or add the key "
            f"{_OTHER_PARTS!r} for all other parts"
        )


def _is_name(value: object) -> bool:
    return isinstance(value, str) and bool(value)


def _untextured(mesh: Mesh) -> Mesh:
    if TEXTURE not in mesh.global_data and TEXTURE not in mesh.cell_data:
        return mesh
    return Mesh(*without_texture(tensors_of(mesh)))


def _draw_block(n_rows: int, n: int, rng: np.random.Generator) -> slice | np.ndarray:
    """Draw `n` consecutive rows. They wrap around, so that every row is equally likely."""
    start = int(rng.integers(n_rows))
    return slice(start, start + n) if start + n <= n_rows else np.arange(start, start + n) % n_rows

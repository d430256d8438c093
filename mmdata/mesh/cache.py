"""A mesh's cache of adjacency lists, its BVH and its cell sizes, and the rules that invalidate it.

A structure belongs to the tensors that it was built from. A mesh with other tensors does not inherit it.
Edits in place are looked for at each use, at a cost that does not grow with the mesh, and in full before the
structure is written anywhere.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar, cast

import torch
from tensordict import TensorDict
from torch import Tensor

from mmdata.errors import DataError
from mmdata.mesh.adjacency import Adjacency
from mmdata.mesh.bvh import BVH
from mmdata.mesh.fingerprint import edit_count, full_hash, sample_hash
from mmdata.mesh.sampling.sizes import all_size_sums
from mmdata.mesh.saveable import Structure, required_entries
from mmdata.mesh.spatial import neighbors
from mmdata.mesh.spatial.box import build_bvh
from mmdata.mesh.tensors.arrays import Array
from mmdata.mesh.tensors.fields import unchecked_fields
from mmdata.mesh.tensors.mesh_tensors import MeshTensors

S = TypeVar("S", bound=Structure)


@dataclass(frozen=True, eq=False)
class StructureKind(Generic[S]):
    name: str
    cls: type[S]
    build: Callable[[MeshTensors], tuple[Array, ...]]
    needs_positions: bool = False

    def sources(self, mesh: MeshTensors) -> list[Tensor]:
        return [mesh.cells, mesh.points] if self.needs_positions else [mesh.cells]


@dataclass(frozen=True, eq=False)
class SizeSums(Structure):
    _MEMBERS = ("sums",)

    sums: Tensor

    def __post_init__(self) -> None:
        if not isinstance(self.sums, Tensor) or (self.sums.dtype, self.sums.ndim) != (torch.float64, 1):
            raise DataError("the sums of cell sizes must be a flat float64 tensor")


POINT_TO_CELLS = StructureKind("point_to_cells", Adjacency, neighbors.point_to_cells)
POINT_TO_POINTS = StructureKind("point_to_points", Adjacency, neighbors.point_to_points)
CELL_TO_CELLS = StructureKind("cell_to_cells", Adjacency, neighbors.cell_to_cells)
BVH_BOXES = StructureKind("bvh", BVH, build_bvh, needs_positions=True)
SIZES = StructureKind("sizes", SizeSums, lambda mesh: (all_size_sums(mesh),), needs_positions=True)
_KINDS: list[StructureKind[Any]] = [POINT_TO_CELLS, POINT_TO_POINTS, CELL_TO_CELLS, BVH_BOXES, SIZES]


class _Origin(NamedTuple):
    """A fingerprint of the tensors that a structure was built from, valid on any device and process."""

    n_points: int
    n_cells: int
    sample_hash: int
    full_hash: int


class _CacheEntry(NamedTuple):
    structure: Structure
    origin: _Origin
    edit_counts: list[int | None]


Cache: TypeAlias = dict[StructureKind[Any], _CacheEntry]


def get(cache: Cache, mesh: MeshTensors, kind: StructureKind[S]) -> S:
    """Return the cached structure, building it first if it is missing or stale."""
    if (structure := peek(cache, mesh, kind)) is None:
        structure = kind.cls(*(torch.from_numpy(array).to(mesh.device) for array in kind.build(mesh)))
        sources = kind.sources(mesh)
        origin = _Origin(mesh.n_points, mesh.n_cells, sample_hash(sources), full_hash(sources))
        cache[kind] = _entry(mesh, kind, structure, origin)
    return structure


def peek(cache: Cache, mesh: MeshTensors, kind: StructureKind[S], *, thorough: bool = False) -> S | None:
    """Return the cached structure, or None if it is missing or stale. A stale one is dropped."""
    entry = cache.get(kind)
    if entry is not None and _is_current(mesh, kind, entry, thorough):
        return cast(S, entry.structure)
    cache.pop(kind, None)
    return None


def shared(cache: Cache, old: MeshTensors, new: MeshTensors) -> Cache:
    """Return the entries that were built from tensors that `new` shares with `old`."""
    return {
        kind: entry
        for kind, entry in list(cache.items())
        if all(a is b for a, b in zip(kind.sources(old), kind.sources(new), strict=True))
    }


def moved(cache: Cache, old: MeshTensors, new: MeshTensors) -> Cache:
    """Return the cache for `new`, which is a copy of `old` on some device."""
    return {
        kind: _entry(new, kind, structure.to(new.device), cache[kind].origin)
        for kind in _KINDS
        if (structure := peek(cache, old, kind)) is not None
    }


def to_entries(cache: Cache, mesh: MeshTensors) -> dict[str, TensorDict]:
    """Return what the cache adds to the mesh's saved tree: nothing, if it is empty."""
    trees = {
        kind.name: structure._to_tree().set("origin", torch.tensor(cache[kind].origin, device="cpu"))
        for kind in _KINDS
        if (structure := peek(cache, mesh, kind, thorough=True)) is not None
    }
    return {"cache": unchecked_fields(trees, ())} if trees else {}


def from_entries(mesh: MeshTensors, tree: TensorDict) -> Cache:
    if (trees := tree.get("cache")) is None:
        return {}
    return {kind: _read_entry(mesh, kind, trees[kind.name]) for kind in _KINDS if kind.name in trees}


def _read_entry(mesh: MeshTensors, kind: StructureKind[Any], tree: TensorDict) -> _CacheEntry:
    (origin,) = required_entries(tree, ("origin",), kind.name)
    return _entry(mesh, kind, kind.cls._from_tree(tree), _Origin(*origin.tolist()))


def _entry(mesh: MeshTensors, kind: StructureKind[Any], structure: Structure, origin: _Origin) -> _CacheEntry:
    return _CacheEntry(structure, origin, _edit_counts(kind.sources(mesh), structure))


def _edit_counts(sources: list[Tensor], structure: Structure) -> list[int | None]:
    return [edit_count(tensor) for tensor in (*sources, *structure._members().values())]


def _is_current(mesh: MeshTensors, kind: StructureKind[Any], entry: _CacheEntry, thorough: bool) -> bool:
    sources, origin = kind.sources(mesh), entry.origin
    if (mesh.n_points, mesh.n_cells) != (origin.n_points, origin.n_cells):
        return False
    if _edit_counts(sources, entry.structure) != entry.edit_counts:
        return False
    if thorough or any(edit_count(source) is None for source in sources):
        return full_hash(sources) == origin.full_hash
    # torch does not see what NumPy writes to shared memory.
    return sample_hash(sources) == origin.sample_hash

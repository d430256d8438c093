"""The structures that a mesh keeps once they are built, and when it lets go of them.

A structure belongs to the tensors that it was built from. A mesh with other tensors does not inherit it.
Edits in place are looked for at each use, at a cost that does not grow with the mesh, and in full before the
structure is written anywhere.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias, TypeVar, cast

import torch
from tensordict import TensorDict
from torch import Tensor

from mmdata.mesh import adjacency, bvh
from mmdata.mesh.fields import unchecked_fields
from mmdata.mesh.fingerprint import edit_count, full_hash, sample_hash
from mmdata.mesh.saveable import required_entries
from mmdata.mesh.structure import Structure

if TYPE_CHECKING:
    from mmdata.mesh.mesh import Mesh

S = TypeVar("S", bound=Structure)


@dataclass(frozen=True)
class Kind(Generic[S]):
    name: str
    cls: type[S]
    build: Callable[[Mesh], S]
    needs_positions: bool = False

    def sources(self, mesh: Mesh) -> list[Tensor]:
        return [mesh.cells, mesh.points] if self.needs_positions else [mesh.cells]


POINT_TO_CELLS = Kind("point_to_cells", adjacency.Adjacency, adjacency.point_to_cells)
POINT_TO_POINTS = Kind("point_to_points", adjacency.Adjacency, adjacency.point_to_points)
CELL_TO_CELLS = Kind("cell_to_cells", adjacency.Adjacency, adjacency.cell_to_cells)
BOXES = Kind("bvh", bvh.BVH, bvh.build, needs_positions=True)
_KINDS: dict[str, Kind[Any]] = {
    kind.name: kind for kind in (POINT_TO_CELLS, POINT_TO_POINTS, CELL_TO_CELLS, BOXES)
}


class _Origin(NamedTuple):
    """What a structure was built from. It holds on any device and in any process."""

    n_points: int
    n_cells: int
    sample_hash: int
    full_hash: int


class _Entry(NamedTuple):
    structure: Structure
    origin: _Origin
    edit_counts: list[int | None]


Cache: TypeAlias = dict[str, _Entry]


def get(mesh: Mesh, kind: Kind[S]) -> S:
    if (structure := peek(mesh, kind)) is None:
        structure, sources = kind.build(mesh), kind.sources(mesh)
        origin = _Origin(mesh.n_points, mesh.n_cells, sample_hash(sources), full_hash(sources))
        mesh._cache[kind.name] = _entry(mesh, kind, structure, origin)
    return structure


def peek(mesh: Mesh, kind: Kind[S], *, thorough: bool = False) -> S | None:
    """The structure, if the mesh has it and it is still right."""
    entry = mesh._cache.get(kind.name)
    if entry is not None and _is_current(mesh, kind, entry, thorough):
        return cast(S, entry.structure)
    mesh._cache.pop(kind.name, None)
    return None


def shared(old: Mesh, new: Mesh) -> Cache:
    """What `old` has built from tensors that `new` has too."""
    return {
        name: entry
        for name, entry in list(old._cache.items())
        if all(a is b for a, b in zip(_KINDS[name].sources(old), _KINDS[name].sources(new), strict=True))
    }


def moved(old: Mesh, new: Mesh) -> Cache:
    """The cache of `old`, for its copy on some device."""
    return {
        name: _entry(new, _KINDS[name], entry.structure.to(new.device), entry.origin)
        for name, entry in _current(old, thorough=False).items()
    }


def to_entries(mesh: Mesh) -> dict[str, TensorDict]:
    """What the cache adds to the mesh's tree: nothing, if it is empty."""
    trees = {
        name: entry.structure._to_tree().set("origin", torch.tensor(entry.origin, device="cpu"))
        for name, entry in _current(mesh, thorough=True).items()
    }
    return {"cache": unchecked_fields(trees, ())} if trees else {}


def from_entries(mesh: Mesh, tree: TensorDict) -> Cache:
    if (trees := tree.get("cache")) is None:
        return {}
    return {name: _read_entry(mesh, kind, trees[name]) for name, kind in _KINDS.items() if name in trees}


def _read_entry(mesh: Mesh, kind: Kind[Any], tree: TensorDict) -> _Entry:
    (origin,) = required_entries(tree, ("origin",), kind.name)
    return _entry(mesh, kind, kind.cls._from_tree(tree), _Origin(*origin.tolist()))


def _entry(mesh: Mesh, kind: Kind[Any], structure: Structure, origin: _Origin) -> _Entry:
    return _Entry(structure, origin, _edit_counts(kind.sources(mesh), structure))


def _edit_counts(sources: list[Tensor], structure: Structure) -> list[int | None]:
    return [edit_count(tensor) for tensor in (*sources, *structure._tensors().values())]


def _current(mesh: Mesh, *, thorough: bool) -> Cache:
    return {
        name: mesh._cache[name]
        for name, kind in _KINDS.items()
        if peek(mesh, kind, thorough=thorough) is not None
    }


def _is_current(mesh: Mesh, kind: Kind[Any], entry: _Entry, thorough: bool) -> bool:
    sources, origin = kind.sources(mesh), entry.origin
    if (mesh.n_points, mesh.n_cells) != (origin.n_points, origin.n_cells):
        return False
    if _edit_counts(sources, entry.structure) != entry.edit_counts:
        return False
    if thorough or any(edit_count(source) is None for source in sources):
        return full_hash(sources) == origin.full_hash
    # torch does not see what NumPy writes to shared memory.
    return sample_hash(sources) == origin.sample_hash

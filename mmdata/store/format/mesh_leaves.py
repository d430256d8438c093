"""All the tensors of a mesh, taken together."""

import copy
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from tensordict import TensorDict

from mmdata.mesh.domain import AnyMesh, DomainMesh
from mmdata.mesh.fingerprint import edit_count, sample_hash
from mmdata.mesh.tensors.named_fields import PLACES

T = TypeVar("T")


def mesh_bytes(mesh: AnyMesh) -> int:
    return sum(value.nbytes for _, value in leaves_of(mesh) if _is_dense(value))


def copy_of(value: T) -> T:
    """Make a deep copy. Of a mesh's tensor that views a huge map, only the part in view is copied."""
    leaves = [leaf for _, leaf in leaves_of(value) if _is_dense(leaf)] if isinstance(value, AnyMesh) else []
    return copy.deepcopy(value, {id(leaf): leaf.detach().clone() for leaf in leaves})


def _is_dense(value: object) -> bool:
    return isinstance(value, torch.Tensor) and not value.is_nested


def leaves_of(mesh: AnyMesh) -> Iterator[tuple[Any, Any]]:
    """Yield the points, cells and fields of every part, each with its place."""
    if isinstance(mesh, DomainMesh):
        yield from mesh.global_data.items(True, False)
        for name, part in [(None, mesh.interior), *mesh.boundaries.items()]:
            yield from (((name, place), value) for place, value in leaves_of(part))
        return
    yield "points", mesh.points
    yield "cells", mesh.cells
    for name in PLACES:
        yield from (((name, key), value) for key, value in getattr(mesh, name).items(True, False))


class MeshSnapshot:
    """A mesh as it is now. It can tell later whether transforms have left the mesh alone."""

    def __init__(self, mesh: AnyMesh) -> None:
        self.mesh = mesh
        # Held, so that no new tensor can take the id of an old one.
        self._leaves = list(leaves_of(mesh))
        self._state = _state(mesh)

    def matches(self, mesh: AnyMesh) -> bool:
        return mesh is self.mesh and _state(mesh) == self._state


def _state(mesh: AnyMesh) -> list[Any]:
    return [(place, _leaf_state(value)) for place, value in leaves_of(mesh)]


def _leaf_state(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return None if isinstance(value, TensorDict) else id(value)
    # torch does not count an edit through NumPy, so some of the values are compared too.
    return id(value), edit_count(value), None if value.is_nested else sample_hash([value])

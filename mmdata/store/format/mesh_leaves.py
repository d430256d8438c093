"""All the tensors of a mesh, taken together."""

import copy
from collections.abc import Iterator
from typing import Any, TypeVar

import torch

from mmdata.mesh.domain import AnyMesh, DomainMesh

T = TypeVar("T")


def mesh_bytes(mesh: AnyMesh) -> int:
    return sum(value.nbytes for _, value in leaves_of(mesh) if _is_dense(value))


def copy_of(value: T) -> T:
    """A deep copy. Of a mesh's tensor that views a huge map, only the part in view is copied."""
    leaves = [leaf for _, leaf in leaves_of(value) if _is_dense(leaf)] if isinstance(value, AnyMesh) else []
    return copy.deepcopy(value, {id(leaf): leaf.detach().clone() for leaf in leaves})


def _is_dense(value: object) -> bool:
    return isinstance(value, torch.Tensor) and not value.is_nested


def leaves_of(mesh: AnyMesh) -> Iterator[tuple[Any, Any]]:
    """The points, cells and fields of every part, each with its place."""
    if isinstance(mesh, DomainMesh):
        yield from mesh.global_data.items(True, False)
        for name, part in [(None, mesh.interior), *mesh.boundaries.items()]:
            yield from (((name, place), value) for place, value in leaves_of(part))
        return
    yield "points", mesh.points
    yield "cells", mesh.cells
    for name in ("point_data", "cell_data", "global_data"):
        yield from (((name, key), value) for key, value in getattr(mesh, name).items(True, False))

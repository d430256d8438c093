"""The sizes of a sample that may hold `Deferred` values, or no tokens at all."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from mmdata.datasets.sizes import SIZE_NAMES, size_of
from mmdata.mesh.any_mesh import parts_of
from mmdata.mesh.domain import AnyMesh
from mmdata.store.format.deferred import Deferred

_MESH_KEYS = ("meshes", "chosen_meshes", "rejected_meshes")


def sizes_of(sample: Mapping[str, Any]) -> tuple[int, ...]:
    """In the order of SIZE_NAMES, and counted as for a dataset that is not stored."""
    lists = [sample[key] for key in _MESH_KEYS if isinstance(sample.get(key), list | tuple)]
    sizes = dict.fromkeys(SIZE_NAMES, 0)
    # A store takes any dict, also one that uses these keys for values that have no length.
    with suppress(TypeError, KeyError):
        sizes = size_of({"tokens": (), **sample, **dict.fromkeys(_MESH_KEYS, ())})
    meshes = (mesh for each in lists for mesh in each if isinstance(mesh, AnyMesh | Deferred))
    sizes["mesh_points"] = sum(map(n_points, meshes))
    return tuple(sizes[name] for name in SIZE_NAMES)


def n_points(mesh: AnyMesh | Deferred) -> int:
    return mesh.size if isinstance(mesh, Deferred) else sum(part.n_points for part in parts_of(mesh))

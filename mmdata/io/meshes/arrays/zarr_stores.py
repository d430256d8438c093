"""zarr stores: the meshes that PhysicsNeMo's `to_zarr` writes, and groups of plain arrays."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mmdata.errors import DataError, as_data_error, suggest
from mmdata.extras import require_extra
from mmdata.io.compression import check_compression_ratio
from mmdata.io.meshes.arrays.assembly import assemble
from mmdata.io.meshes.arrays.selection import StoredArray, expanded_bytes, holds_numbers, select
from mmdata.io.meshes.parsing.dtypes import widen_unsigned
from mmdata.io.meshes.source import Source
from mmdata.mesh.domain import AnyMesh

_NON_TENSOR = "__tensordict_non_tensor__"
_MESH_GROUPS = {"interior", "point_data", "cell_data", "global_data"}
# Looking for a chunk, even an absent one, takes as long as expanding this many bytes.
_CHUNK_COST = 1 << 15


def is_zarr(folder: Path) -> bool:
    return any((folder / mark).is_file() for mark in ("zarr.json", ".zgroup", ".zarray"))


def read_zarr(folder: Path, source: Source) -> AnyMesh | dict[str, Any]:
    """Return a mesh of plain arrays, or the members of a PhysicsNeMo mesh. `source` has only the options."""
    require_extra("arrays", "zarr")
    import zarr

    # Each codec has errors of its own.
    with as_data_error("is not a readable zarr store ({kind}: {error!s:.200})"):
        size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
        top: Any = zarr.open(folder, mode="r")
        if isinstance(top, zarr.Array):
            source.options.check_taken(("index",), "a single array")
            return _read_arrays({"points": top}, None, {}, size, source)
        key, name = (source.options.key or "").strip("/"), None
        if (group := top.get(key) if key else top) is None:
            raise DataError(f"has no array or group named {key!r}. {suggest(key, sorted(top))}")
        if isinstance(group, zarr.Array):
            parent, _, name = key.rpartition("/")
            group = top[parent] if parent else top
        members = dict(sorted(group.members()))
        is_saved_mesh = "physicsnemo_mesh_type" in group.attrs or _MESH_GROUPS & set(group.group_keys())
        if name is not None or not is_saved_mesh:
            return _read_arrays(members, name, dict(group.attrs), size, source)
        source.options.check_taken(("key",), "a PhysicsNeMo mesh")
        check_compression_ratio(sum(expanded_bytes(_describe(array)) for array in _leaves(group)), size)
        return _read_tree(group, source)


def _read_arrays(
    members: dict[str, Any], key: str | None, attributes: dict[str, Any], size: int, source: Source
) -> AnyMesh:
    import zarr

    groups = tuple(name for name, member in members.items() if isinstance(member, zarr.Group))
    stored = {
        n: _describe(member) for n, member in members.items() if n not in groups and _is_plain(member, source)
    }
    selection = select(stored, replace(source.options, key=key), size, groups)
    arrays = {n: np.asarray(members[n][... if at is None else at]) for n, at in selection.places.items()}
    return assemble(selection, arrays, {n: v for n, v in attributes.items() if v is not None}, source)


def _members(group: Any) -> list[tuple[str, Any]]:
    # PhysicsNeMo saves what it has computed from the mesh under this key.
    return sorted(member for member in group.members() if member[0] != "_cache")


def _leaves(group: Any) -> Iterator[Any]:
    import zarr

    for _, member in _members(group):
        yield from _leaves(member) if isinstance(member, zarr.Group) else [member]


def _read_tree(group: Any, source: Source) -> dict[str, Any]:
    import zarr

    tree: dict[str, Any] = {}
    for name, member in _members(group):
        if isinstance(member, zarr.Group):
            tree[name] = _read_tree(member, source)
        elif not _is_plain(member, source):
            continue
        elif (marker := member.attrs.get(_NON_TENSOR)) is None:
            tree[name] = widen_unsigned(np.asarray(member[...]))
        elif marker["encoding"] == "json":
            tree[name] = json.loads(member[...].tobytes())
        else:
            source.warn(f"left out {name!r}, which is pickled")
    return tree


def _is_plain(array: Any, source: Source) -> bool:
    if holds_numbers(np.dtype(array.dtype)):
        return True
    source.warn(f"left out {array.basename!r}, which is not an array of real numbers")
    return False


def _describe(array: Any) -> StoredArray:
    chunk_bytes = math.prod(array.chunks) * array.dtype.itemsize
    n_chunks = math.prod(array.cdata_shape[1:] if array.ndim == 3 else array.cdata_shape)
    return StoredArray(array.shape, np.dtype(array.dtype), max(chunk_bytes, _CHUNK_COST * n_chunks))

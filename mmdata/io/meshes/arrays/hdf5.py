"""HDF5 files of plain arrays. h5py lists and then reads them in a child process."""

from dataclasses import replace
from typing import Any

import numpy as np

from mmdata.extras import require_extra
from mmdata.io.meshes.arrays.assembly import assemble
from mmdata.io.meshes.arrays.selection import StoredArray, select
from mmdata.io.meshes.parsing.isolation import run_isolated
from mmdata.io.meshes.source import Source
from mmdata.mesh.domain import AnyMesh

_CHILD = "mmdata.io.meshes.arrays.hdf5_child"
_GROWTH = 8


def is_hdf5(data: bytes) -> bool:
    return data.startswith(b"\x89HDF\r\n\x1a\n")


def is_vtkhdf(source: Source) -> bool:
    """Whether the name of VTK's group is among the root's names. This needs no h5py."""
    with source.open() as file:
        return b"\0VTKHDF\0" in (start := file.read(1 << 16)) or b"\6VTKHDF" in start


def read_hdf5(source: Source) -> AnyMesh:
    source.options.check_taken(("index", "key"), "an HDF5 file of arrays")
    require_extra("arrays", "h5py")
    with source.on_disk(alone=True) as path:
        size = path.stat().st_size
        found = run_isolated(f"{_CHILD}:describe", path, size, 1, key=source.options.key)
        stored = {name: _to_stored(*description) for name, description in found["arrays"].items()}
        selection = select(stored, replace(source.options, key=found["key"]), size, found["groups"])
        n_bytes = size + selection.n_bytes
        read = run_isolated(
            f"{_CHILD}:read", path, n_bytes, _GROWTH, group=found["group"], places=selection.places
        )
    source.warn(*found["losses"])
    arrays = {name: np.ndarray(shape, stored[name].dtype, data) for name, (shape, data) in read.items()}
    return assemble(selection, arrays, found["attributes"], source)


def _to_stored(shape: list[int], dtype: str | list[Any], chunk_bytes: int) -> StoredArray:
    spelled = dtype if isinstance(dtype, str) else [(name, kind, tuple(each)) for name, kind, each in dtype]
    return StoredArray(tuple(shape), np.dtype(spelled), chunk_bytes)

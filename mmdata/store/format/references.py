"""A mesh folder that a store names, in place of a copy."""

import os
from pathlib import Path
from typing import Any

import torch
import xxhash
from tensordict import TensorDict

from mmdata.errors import DataError, StoreError
from mmdata.io.meshes.read import read_mesh
from mmdata.mesh.domain import AnyMesh
from mmdata.mesh.fingerprint import edit_count, sample_hash
from mmdata.store.format.deferred import Deferred
from mmdata.store.format.mesh_leaves import leaves_of
from mmdata.store.format.sizes import n_points


class Reference:
    """A mesh as it was opened from a folder. It can tell whether transforms have left the mesh alone."""

    def __init__(self, folder: Path) -> None:
        self.folder = str(folder.resolve())
        self.stamp = _stamp(self.folder)
        self.mesh = read_mesh(folder)
        # Held, so that no new tensor can take the id of an old one.
        self._leaves = list(leaves_of(self.mesh))
        self._state = _state(self.mesh)

    def stands_for(self, mesh: AnyMesh) -> bool:
        return mesh is self.mesh and _state(mesh) == self._state

    def deferred(self) -> Deferred:
        return Deferred("mesh_folder", [self.folder, self.stamp], n_points(self.mesh))


def _state(mesh: AnyMesh) -> list[Any]:
    return [(place, _leaf_state(value)) for place, value in leaves_of(mesh)]


def _leaf_state(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return None if isinstance(value, TensorDict) else id(value)
    # torch does not count an edit through NumPy, so some of the values are compared too.
    return id(value), edit_count(value), None if value.is_nested else sample_hash([value])


def _stamp(folder: str) -> str:
    """A hash of the names, sizes and times of the files. Hashing their contents would read all the mesh."""
    lines = []
    for parent, _, names in os.walk(folder):
        for file in (Path(parent, name) for name in names):
            status = file.stat()
            name = os.fsencode(file.relative_to(folder).as_posix())
            lines.append(name + f" {status.st_size} {status.st_mtime_ns}\n".encode())
    return xxhash.xxh3_128_hexdigest(b"".join(sorted(lines)))


def check_reference(folder: str, stamp: str) -> None:
    try:
        problem = "is missing" if not Path(folder).is_dir() else _stamp(folder) != stamp and "has changed"
    except OSError as error:
        problem = f"cannot be read ({error.strerror})"
    if problem:
        raise StoreError(
            f"the store refers to this mesh folder, which {problem}: put it back as it was, or prepare again",
            file=folder,
        )


def open_reference(folder: str, stamp: str) -> AnyMesh:
    """Each call maps the files anew, so that an edit of one sample never shows in another."""
    try:
        mesh = read_mesh(folder)
    except (DataError, StoreError) as error:
        check_reference(folder, stamp)
        raise StoreError(error.reason, file=error.file) from error
    # Checked last, so that a folder which was replaced a moment ago is noticed.
    check_reference(folder, stamp)
    return mesh

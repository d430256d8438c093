"""A mesh folder that a store names, in place of a copy."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path

import torch
import xxhash

from mmdata.desktop_files import is_desktop_file
from mmdata.errors import DataError, StoreError
from mmdata.io.meshes.read import read_mesh
from mmdata.io.rows.row_globals import with_globals
from mmdata.mesh.any_mesh import count_points
from mmdata.mesh.domain import AnyMesh
from mmdata.store.format.deferred import Deferred
from mmdata.store.format.mesh_leaves import MeshSnapshot


class MeshReference(MeshSnapshot):
    """A mesh as it was opened from a folder, with any global values that its row added."""

    def __init__(self, folder: Path) -> None:
        self.folder = str(folder.resolve())
        self.stamp = folder_stamp(self.folder)
        self._globals: dict[str, torch.Tensor] = {}
        super().__init__(read_mesh(folder))

    def with_globals(self, values: Mapping[str, torch.Tensor]) -> "MeshReference":
        reference = copy.copy(self)
        reference._globals = {name: value.clone() for name, value in values.items()}
        MeshSnapshot.__init__(reference, with_globals(self.mesh, values))
        return reference

    def deferred(self) -> Deferred:
        n_points = count_points(self.mesh)
        added = [self._globals] if self._globals else []
        return Deferred("mesh_folder", [self.folder, self.stamp, *added], n_points, n_points)


def folder_stamp(folder: str, *, with_desktop_files: bool = False) -> str:
    """Hash the names, sizes and times of the files. Hashing their contents would read the whole mesh."""
    lines = []
    for parent, _, names in os.walk(folder):
        for file in (Path(parent, name) for name in names if with_desktop_files or not is_desktop_file(name)):
            status = file.stat()
            name = os.fsencode(file.relative_to(folder).as_posix())
            lines.append(name + f" {status.st_size} {status.st_mtime_ns}\n".encode())
    return xxhash.xxh3_128_hexdigest(b"".join(sorted(lines)))


def _has_changed(folder: str, stamp: str) -> bool:
    # Stores of the first release counted a desktop's files too.
    return folder_stamp(folder) != stamp and folder_stamp(folder, with_desktop_files=True) != stamp


def check_reference(folder: str, stamp: str) -> None:
    try:
        problem = "is missing" if not Path(folder).is_dir() else _has_changed(folder, stamp) and "has changed"
    except OSError as error:
        problem = f"cannot be read ({error.strerror})"
    if problem:
        raise StoreError(
            f"the store refers to this mesh folder, which {problem}: put it back as it was, or prepare again",
            file=folder,
        )


def open_reference(folder: str, stamp: str) -> AnyMesh:
    """Open the mesh over new memory maps, so that an edit of one sample never shows in another."""
    try:
        mesh = read_mesh(folder)
    except (DataError, StoreError) as error:
        check_reference(folder, stamp)
        raise StoreError(error.reason, file=error.file) from error
    # Checked last, so that a folder which was replaced a moment ago is noticed.
    check_reference(folder, stamp)
    return mesh

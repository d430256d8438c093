"""`read_mesh`: a path, a URL or bytes in, a Mesh out."""

import os
import stat
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mmdata.errors import Code, DataError, located
from mmdata.io.meshes.folders import is_mesh_folder, read_folder
from mmdata.io.meshes.formats import FORMATS, format_named, recognise
from mmdata.io.meshes.geometry import to_mesh
from mmdata.io.meshes.source import MeshFileWarning, Source
from mmdata.io.meshes.url_source import UrlSource
from mmdata.io.url_paths import StorageOptions, Url, is_url, local_path, url_name
from mmdata.mesh.domain import AnyMesh
from mmdata.mesh.mesh import Mesh

_LFS_POINTER = b"version https://git-lfs"


def read_mesh(
    source: str | os.PathLike[str] | bytes,
    *,
    file_type: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> AnyMesh:
    """Read a mesh file, or open a folder that holds a Mesh or a DomainMesh.

    Files are OBJ, PLY, STL, OFF, GLB, glTF, NPY, NPZ, XYZ, VTK (extra `vtk`) and Gmsh (extra `gmsh`).
    Folders are those that `save` writes, and PhysicsNeMo's .pmsh and .pdmsh.

    The format is `file_type` (such as "ply"), else the path's extension. Bytes, and a path without an
    extension, are told by their content. A bad file raises `DataError`, and whatever is left out of a
    good one is reported as a `MeshFileWarning`.

    A file, but not a folder, may be named by a URL. `storage_options` are fsspec's, for one such as s3://.
    """
    losses: list[str] = []
    mesh: AnyMesh
    if isinstance(source, bytes | bytearray | memoryview):
        name, mesh = "mesh bytes", _parse(Source(bytes(source), None, losses), file_type)
    elif isinstance(source, str) and is_url(source):
        with located(file=(name := url_name(source))):
            downloaded = UrlSource(Url(source, StorageOptions(storage_options)), losses)
            # A URL may end in anything, such as ".php".
            extension = Path(name).suffix[1:].lower()
            mesh = _parse(downloaded, file_type or (extension if extension in FORMATS else None))
    else:
        name, path = os.fspath(source), local_path(source)
        with located(file=source, code=Code.BAD_MESH_FILE):
            if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
                mesh = read_folder(path, losses.append)
            else:
                mesh = _parse(Source(_read_file(path), path.parent, losses), file_type or path.suffix)
    for loss in losses:
        warnings.warn(f"{name}: {loss}", MeshFileWarning, stacklevel=2)
    return mesh


def is_mesh_path(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is a file with a mesh format's extension, or a folder that holds one saved mesh."""
    path = Path(path)
    if os.path.isdir(path):  # noqa: PTH112
        return is_mesh_folder(path)
    return os.path.isfile(path) and path.suffix[1:].lower() in FORMATS  # noqa: PTH113


def _read_file(path: Path) -> bytes:
    try:
        # A pipe or a device may never end.
        if stat.S_ISREG(path.stat().st_mode):
            return path.read_bytes()
    except FileNotFoundError:
        raise DataError("no such file", code=Code.MISSING_FILE) from None
    except (OSError, ValueError) as error:
        raise DataError(f"cannot be read: {getattr(error, 'strerror', error)}") from error
    raise DataError("is not a regular file")


@located(code=Code.BAD_MESH_FILE)
def _parse(source: Source, file_type: str | None) -> Mesh:
    if not source.data:
        raise DataError("is empty")
    if source.data.startswith(_LFS_POINTER):
        raise DataError("is a Git LFS pointer, not the mesh; fetch it with `git lfs pull`")
    if not (file_type := file_type or recognise(source.data)):
        raise DataError(
            f"cannot tell the mesh format from the content; give file_type, one of {list(FORMATS)}"
        )
    format = format_named(file_type)
    try:
        # Overflow and NaN in a damaged file are found by checks, and NumPy need not warn of them too.
        with np.errstate(all="ignore"):
            return to_mesh(format.read(source), source)
    except DataError as error:
        if error.code == Code.NETWORK_FAULT:
            raise
        if (actual := recognise(source.data)) and FORMATS[actual].read is not format.read:
            raise DataError(
                f"{error.reason}. It looks like {actual.upper()}: give it that extension", code=error.code
            ) from None
        raise

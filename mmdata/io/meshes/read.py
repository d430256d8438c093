"""`read_mesh`: a path, a URL, bytes or an open file in, a Mesh out."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from mmdata.errors import Code, DataError, located
from mmdata.io.meshes.folders import is_mesh_folder, read_folder
from mmdata.io.meshes.formats import FORMATS, extension_of, format_named, recognise
from mmdata.io.meshes.locating.places import Folder, find_source
from mmdata.io.meshes.options import ReadOptions
from mmdata.io.meshes.parsing.geometry import Geometry, to_mesh
from mmdata.io.meshes.source import MeshFileWarning, Source
from mmdata.io.meshes.vtk.foam_cases import is_foam_case
from mmdata.io.url_paths import StorageOptions, Url, is_url, url_name
from mmdata.mesh.domain import AnyMesh

_LFS_POINTER = b"version https://git-lfs"
# A larger file is not read whole just to improve an error.
_MAX_RECOGNISED_BYTES = 256 << 20
_UNRELATED_TO_FORMAT = (Code.NETWORK_FAULT, Code.OVER_LIMIT, Code.MISSING_EXTRA)


def read_mesh(
    source: str | os.PathLike[str] | bytes | IO[bytes],
    *,
    file_type: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    time: float | None = None,
    tolerance: float | None = None,
    index: int | None = None,
    key: str | None = None,
) -> AnyMesh:
    """Read a mesh file, or open a folder that holds a Mesh or a DomainMesh, such as one that `save` wrote.

    A bad file raises `DataError`, and whatever is left out of a good one is reported as a `MeshFileWarning`.
    The last four arguments may also follow the name, as in "train0.h5#index=17". A format refuses those
    that it has no use for.

    Args:
        source: A path, a URL, bytes or a file that is open for reading bytes. It may be compressed, be a
            member of a zip or a tar, as in "zip://inner/a.obj::parts.zip", or be an archive of one mesh.
        file_type: The format, such as "ply". By default the extension tells it, or else the content.
        storage_options: fsspec's options, for a URL such as s3://.
        time: Which time to read of a file that has several. By default the last.
        tolerance: How far the triangles of a CAD model may lie from its surfaces, in millimetres.
        index: Which shape to read of a stack.
        key: Which array of the file holds the points, or which group holds the arrays.
    """
    if isinstance(source, str) and is_url(source):
        source = Url(source, StorageOptions(storage_options))
    with located(file=(name := _name_of(source)), code=Code.BAD_MESH_FILE):
        found = find_source(source, ReadOptions(time, tolerance, index, key), file_type)
        if isinstance(found, Folder):
            losses: list[str] = []
            with found.on_disk() as folder:
                mesh = read_folder(folder, found.options, losses)
        else:
            mesh, losses = _parse(found, file_type or _type_by_name(source, found)), found.losses
    for loss in losses:
        warnings.warn(f"{name or 'mesh bytes'}: {loss}", MeshFileWarning, stacklevel=2)
    return mesh


def is_mesh_path(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is a file with a mesh format's extension, or a folder that holds one mesh or case."""
    path = Path(path)
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
        # A case with a .foam file is found by that file.
        return is_mesh_folder(path) or (is_foam_case(path) and not any(path.glob("*.foam")))
    return os.path.isfile(path) and extension_of(path.name) in FORMATS  # noqa: PTH113


def _name_of(source: object) -> str | None:
    if isinstance(source, Url):
        return url_name(source)
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return name if isinstance(name := getattr(source, "name", None), str) else None


def _type_by_name(source: object, found: Source) -> str | None:
    extension = extension_of(found.name)
    # A URL or a temporary file may end in anything, such as ".php".
    is_path = isinstance(source, str | os.PathLike) and not isinstance(source, Url)
    return extension if is_path or extension in FORMATS else None


@located(code=Code.BAD_MESH_FILE)
def _parse(source: Source, file_type: str | None) -> AnyMesh:
    with source.open() as file:
        start, size = file.read(len(_LFS_POINTER)), file.seek(0, os.SEEK_END)
    if not start and not (file_type and format_named(file_type).may_be_empty):
        raise DataError("is empty")
    if start == _LFS_POINTER:
        raise DataError("is a Git LFS pointer, not the mesh; fetch it with `git lfs pull`")
    if not (file_type := file_type or recognise(source.data)):
        raise DataError(
            f"cannot tell the mesh format from the content; give file_type, one of {list(FORMATS)}"
        )
    format = format_named(file_type)
    source.options.check_taken(format.options, f"the format {file_type!r}")
    try:
        # Overflow and NaN in a damaged file are found by checks, and NumPy need not warn of them too.
        with np.errstate(all="ignore"):
            content = format.read(source)
            return to_mesh(content, source) if isinstance(content, Geometry) else content
    except DataError as error:
        if error.code in _UNRELATED_TO_FORMAT or size > _MAX_RECOGNISED_BYTES:
            raise
        actual = recognise(source.data)
        if actual is None or actual == "h5":  # Several solvers' formats are HDF5 inside.
            raise
        if FORMATS[actual].read is not format.read and not format.recognises(source.data):
            reason = f"{error.reason}. It looks like {actual.upper()}: give it that extension"
            raise type(error)(reason, code=error.code) from None
        raise

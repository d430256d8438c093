"""A row's media cell, as images or meshes."""

import io
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL.Image import Image

from mmdata.errors import DataError, located
from mmdata.io.images import ImageSource, load_image
from mmdata.io.media_paths import locate_media, with_archive_located
from mmdata.io.meshes.formats import FORMATS, extension_of
from mmdata.io.meshes.read import read_mesh
from mmdata.io.rows.row_globals import with_globals
from mmdata.io.url_paths import NO_OPTIONS, StorageOptions, Url, UrlPath, is_url
from mmdata.mesh.domain import AnyMesh


class MediaLoader:
    """Decodes what a cell names. A subclass can remember what it has decoded, and where that came from."""

    def image(self, source: ImageSource) -> Image:
        return load_image(source)

    def mesh(self, source: object, file_type: str | None) -> AnyMesh:
        if isinstance(source, AnyMesh):
            return source
        if isinstance(source, Path | str | bytes):
            return read_mesh(source, file_type=file_type)
        if isinstance(source, np.ndarray) and source.dtype.kind in "iuf":
            # As a file, so that the columns of a cloud mean the same in both.
            np.save(file := io.BytesIO(), source, allow_pickle=False)
            return read_mesh(file.getvalue(), file_type="npy")
        raise DataError(f"expected a path, a URL, bytes, an array of points or a Mesh, not {source!r:.80}")

    def with_globals(self, mesh: AnyMesh, values: Mapping[str, torch.Tensor]) -> AnyMesh:
        """Add a row's values to a mesh that this loader gave."""
        return with_globals(mesh, values)


# A message transform is any callable of a row, so it has no argument that could carry a loader.
_loader: ContextVar[MediaLoader | None] = ContextVar("media loader", default=None)


def read_with(loader: MediaLoader, read: Callable[[Any], list[Any]], row: object) -> list[Any]:
    """Call `read` on the row, with `loader` decoding its media."""
    token = _loader.set(loader)
    try:
        return read(row)
    finally:
        _loader.reset(token)


def images_in_cell(
    cell: object, folders: Sequence[Path | UrlPath], *, options: StorageOptions = NO_OPTIONS
) -> list[Image]:
    """Decode the cell's images. A relative path is looked for in each of `folders`, in order."""
    loader, images = _loader.get() or MediaLoader(), []
    for source, _ in _sources(cell, folders, options):
        if not isinstance(source, Path | str | bytes | Image | np.ndarray):
            raise DataError(f"expected a path, a URL, bytes, a PIL image or an array, not {source!r:.80}")
        images.append(loader.image(source))
    return images


def meshes_in_cell(
    cell: object,
    folders: Sequence[Path | UrlPath],
    read_globals: Callable[[], Mapping[str, torch.Tensor]] = dict,
    *,
    options: StorageOptions = NO_OPTIONS,
) -> list[AnyMesh]:
    """Read the cell's meshes. A relative path is looked for in each of `folders`, in order.

    `read_globals` gives values to add to their global data. A row without a mesh need not have those.
    """
    loader, meshes = _loader.get() or MediaLoader(), []
    for source, file_type in _sources(cell, folders, options):
        values, mesh = read_globals(), loader.mesh(source, file_type)
        if values:
            with located(file=source if isinstance(source, Path) else None):
                mesh = loader.with_globals(mesh, values)
        meshes.append(mesh)
    return meshes


def _sources(
    cell: Any, folders: Sequence[Path | UrlPath], options: StorageOptions
) -> Iterator[tuple[object, str | None]]:
    """Yield each medium of the cell, and for bytes the file type of the path that comes with them."""
    if cell is None or (isinstance(cell, str) and not cell.strip()):
        return
    # pandas holds a column of lists as arrays of objects.
    if isinstance(cell, list | tuple) or (isinstance(cell, np.ndarray) and cell.dtype.kind in "OU"):
        for item in cell:
            yield from _sources(item, folders, options)
    elif isinstance(cell, Mapping) and cell.keys() & {"bytes", "path"}:
        if cell.get("bytes") is None:
            yield from _sources(cell.get("path"), folders, options)
        elif isinstance(cell["bytes"], str):
            raise DataError("'bytes' holds a text. Give base64 as a data URL: 'data:;base64,...'")
        else:
            yield bytes(cell["bytes"]), _file_type(cell.get("path") or "")
    elif is_url(cell):
        yield with_archive_located(Url(cell, options), folders), None
    elif isinstance(cell, str | os.PathLike):
        yield locate_media(os.fspath(cell), folders), None
    else:
        yield bytes(cell) if isinstance(cell, bytearray | memoryview) else cell, None


def _file_type(name: str) -> str | None:
    extension = extension_of(name)
    return extension if extension in FORMATS else None

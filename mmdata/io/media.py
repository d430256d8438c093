"""A row's media cell, as images or meshes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from mmdata.errors import DataError
from mmdata.io.images import load_image
from mmdata.io.meshes.read import read_mesh
from mmdata.mesh.mesh import Mesh


def images_in_cell(cell: object, folders: Sequence[Path]) -> list[Image]:
    """Decode the cell's images. A relative path is looked for in each of `folders`, in order."""
    images = []
    for source, _ in _sources(cell, folders):
        if not isinstance(source, Path | bytes | Image | np.ndarray):
            raise DataError(f"expected a path, bytes, a PIL image or an array, not {source!r:.80}")
        images.append(load_image(source))
    return images


def meshes_in_cell(cell: object, folders: Sequence[Path]) -> list[Mesh]:
    """Read the cell's meshes. A relative path is looked for in each of `folders`, in order."""
    meshes = []
    for source, file_type in _sources(cell, folders):
        if not isinstance(source, Path | bytes | Mesh):
            raise DataError(f"expected a path, bytes or a Mesh, not {source!r:.80}")
        meshes.append(source if isinstance(source, Mesh) else read_mesh(source, file_type=file_type))
    return meshes


def _sources(cell: Any, folders: Sequence[Path]) -> Iterator[tuple[object, str | None]]:
    """Each medium of the cell, with its file type where only a name beside the bytes tells it."""
    if cell is None or (isinstance(cell, str) and not cell.strip()):
        return
    if isinstance(cell, list | tuple):
        for item in cell:
            yield from _sources(item, folders)
    elif isinstance(cell, Mapping) and cell.keys() & {"bytes", "path"}:
        if cell.get("bytes") is None:
            yield from _sources(cell.get("path"), folders)
        else:
            yield cell["bytes"], Path(cell.get("path") or "").suffix.removeprefix(".").lower() or None
    elif isinstance(cell, str | os.PathLike):
        yield _find_file(os.fspath(cell), folders), None
    else:
        yield cell, None


def _find_file(name: str, folders: Sequence[Path]) -> Path:
    if name.startswith(("http://", "https://", "data:")):
        raise DataError(f"URLs are not read: save {name!r:.80} as a file")
    spellings = dict.fromkeys([name, name.strip().replace("\\", "/")])
    candidates = [folder / spelling for folder in folders for spelling in spellings]
    for path in candidates:
        if os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name that is too long)
            return path
    others = [str(folder) for folder in folders if folder / name != candidates[0]]
    also = f", nor in {', '.join(map(repr, others))}" if others else ""
    raise DataError(f"there is no such file{also}", file=candidates[0])

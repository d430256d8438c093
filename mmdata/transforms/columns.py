"""Which column of a row plays which part."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from PIL.Image import Image

from mmdata.errors import DataError, located, suggest
from mmdata.io.media import images_in_cell, meshes_in_cell
from mmdata.io.rows.row import Row, cell_of, find_column, text_of
from mmdata.mesh.mesh import Mesh

Folder = str | os.PathLike[str] | None

_USUAL_MEDIA_COLUMNS = {"image": ("image", "images"), "mesh": ("mesh", "meshes")}


class Columns:
    """Reads a row's text and media through a column map.

    A key that the map leaves out is read from the column of its own name; media also from "images" and
    "meshes". A medium that is mapped to None is not read.
    """

    def __init__(
        self,
        text_keys: Collection[str],
        column_map: Mapping[str, str | None] | None,
        *,
        image_dir: Folder,
        mesh_dir: Folder,
    ) -> None:
        self._text_keys = text_keys
        self._map = dict(column_map or {})
        keys = [*text_keys, *_USUAL_MEDIA_COLUMNS]
        for key, column in self._map.items():
            if key not in keys:
                raise DataError(f"unknown column_map key {key!r}. {suggest(key, keys)}")
            if not isinstance(column, str) and (column is not None or key in text_keys):
                raise DataError(f"column_map[{key!r}] must be the name of a column, not {column!r}")
        given = {"image": image_dir, "mesh": mesh_dir}
        self._folders = {key: Path(d).expanduser().absolute() for key, d in given.items() if d is not None}

    def _names(self, key: str) -> tuple[str, ...]:
        if key not in self._map:
            return _USUAL_MEDIA_COLUMNS.get(key, (key,))
        column = self._map[key]
        return () if column is None else (column,)

    def check(self, columns: Collection[str]) -> None:
        """Refuse a column that no row has: a mistyped media column would look like rows without media."""
        for key in dict.fromkeys([*self._text_keys, *self._map, *self._folders]):
            names = self._names(key)
            if names and not any(find_column(name, columns) for name in names):
                reason = f"no such column: set column_map[{key!r}]. {suggest(names[0], columns)}"
                raise DataError(reason, column=names[0])

    def text(self, row: Mapping[str, Any], key: str, *, may_be_blank: bool = False) -> str:
        (name,) = self._names(key)
        with located(column=name):
            if find_column(name, row) is None:
                raise DataError(f"the row has no such column. {suggest(name, row)}")
            text = text_of(cell_of(row, name))
            if not may_be_blank and not text.strip():
                raise DataError("the cell is empty")
            return text

    def images(self, row: Mapping[str, Any]) -> list[Image]:
        images = []
        for name in self._names("image"):
            with located(column=name):
                images += images_in_cell(cell_of(row, name), self._search_path("image", row))
        return images

    def meshes(self, row: Mapping[str, Any]) -> list[Mesh]:
        meshes = []
        for name in self._names("mesh"):
            with located(column=name):
                meshes += meshes_in_cell(cell_of(row, name), self._search_path("mesh", row))
        return meshes

    def _search_path(self, key: str, row: Mapping[str, Any]) -> list[Path]:
        if key in self._folders:
            return [self._folders[key]]
        beside_data = [row.file.parent] if isinstance(row, Row) and row.file else []
        return [*beside_data, Path.cwd()]

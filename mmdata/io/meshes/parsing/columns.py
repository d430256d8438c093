"""Group named columns, such as x, red or nx, into fields."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import DTypeLike

from mmdata.io.meshes.parsing.colors import to_uint8_colors
from mmdata.io.meshes.parsing.dtypes import widen_unsigned
from mmdata.io.meshes.parsing.text import as_text
from mmdata.io.meshes.source import Source
from mmdata.mesh.splitting.ragged import Array, Fields, Ragged

Columns = dict[str, Array | Ragged]

_CACHED_ROWS = 8192
_GROUPS = {
    "colors": ("red green blue", "r g b", "rf gf bf", "diffuse_red diffuse_green diffuse_blue"),
    "normals": ("nx ny nz", "normal_x normal_y normal_z"),
    "uv": ("s t", "u v", "texture_u texture_v", "texture_s texture_t"),
}


def warn_of_guessed_names(names: Iterable[str], text: bytes, source: Source) -> None:
    """Warn if the names of fields, which were decoded from `text`, depend on a guess of its encoding."""
    if (odd := [name for name in names if not name.isascii()]) and as_text(text).encoding == "latin_1":
        source.warn(f"is not UTF-8, so the names {odd} were read as Latin-1; save the file as UTF-8")


def take_columns(columns: Columns, *spellings: str) -> Array | None:
    """Remove the scalar columns of the first spelling that is there, and return them side by side."""
    scalars = {name.lower(): (name, c) for name, c in columns.items() if not isinstance(c, Ragged)}
    for names in map(str.split, spellings):
        if all(name in scalars for name in names):
            for name in names:
                del columns[scalars[name][0]]
            return _side_by_side([scalars[name][1] for name in names])
    return None


def _side_by_side(columns: list[Array]) -> Array:
    first = columns[0]
    are_neighbours = first.ndim == 1 and all(
        (column.dtype, column.strides, column.shape) == (first.dtype, first.strides, first.shape)
        and column.ctypes.data == first.ctypes.data + index * first.itemsize
        for index, column in enumerate(columns)
    )
    if not are_neighbours:
        return np.column_stack(columns)
    shape, strides = (len(first), len(columns)), (first.strides[0], first.itemsize)
    return packed(np.lib.stride_tricks.as_strided(first, shape, strides), first.dtype.newbyteorder("="))


def packed(table: Array, dtype: DTypeLike) -> Array:
    """Copy a strided view of a file's records to a contiguous table of `dtype`."""
    result = np.empty(table.shape, dtype)
    if table.size:
        # Moving each row as one item is several times faster than moving its numbers.
        rows = table.view(f"V{table.shape[1] * table.itemsize}")
        for start in range(0, len(table), _CACHED_ROWS):
            block = slice(start, start + _CACHED_ROWS)
            result[block] = np.ascontiguousarray(rows[block]).view(table.dtype)
    return result


def to_fields(columns: Columns, source: Source) -> Fields:
    fields = _take_groups(columns)
    for name, column in columns.items():
        if not isinstance(column, Ragged):
            fields[name] = widen_unsigned(column)
        elif column.width is not None:
            fields[name] = widen_unsigned(column.values).reshape(len(column.sizes), column.width)
        else:
            source.warn(f"left out the property {name!r}, whose lists differ in length")
    return fields


def _take_groups(columns: Columns) -> Fields:
    fields: Fields = {}
    for group, spellings in _GROUPS.items():
        # Beside w, the properties u and v are a velocity.
        if group == "uv" and "w" in columns:
            spellings = tuple(names for names in spellings if names != "u v")
        if group in columns or (table := take_columns(columns, *spellings)) is None:
            continue
        if group != "colors":
            fields[group] = widen_unsigned(table)
            continue
        fields["colors"] = to_uint8_colors(table)
        if (alpha := take_columns(columns, "alpha", "diffuse_alpha")) is not None:
            fields["alpha"] = to_uint8_colors(alpha[:, 0])
    return fields

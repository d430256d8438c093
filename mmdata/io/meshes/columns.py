"""Named columns, such as x, red or nx, grouped into fields."""

import numpy as np

from mmdata.io.meshes.fields import color_fields, widen_unsigned
from mmdata.io.meshes.source import Source
from mmdata.mesh.splitting.ragged import Array, Fields, Ragged

Columns = dict[str, Array | Ragged]

_GROUPS = {
    "colors": ("red green blue", "r g b", "diffuse_red diffuse_green diffuse_blue"),
    "normals": ("nx ny nz", "normal_x normal_y normal_z"),
    "uv": ("s t", "u v", "texture_u texture_v", "texture_s texture_t"),
}


def take_columns(columns: Columns, *spellings: str) -> Array | None:
    """Remove the scalar columns of the first spelling that is there, and return them side by side."""
    scalars = {name.lower(): (name, c) for name, c in columns.items() if not isinstance(c, Ragged)}
    for names in map(str.split, spellings):
        if all(name in scalars for name in names):
            for name in names:
                del columns[scalars[name][0]]
            return np.column_stack([scalars[name][1] for name in names])
    return None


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
        if (alpha := take_columns(columns, "alpha", "diffuse_alpha")) is not None:
            table = np.column_stack([table, alpha])
        fields |= color_fields(table, 255 if table.dtype == np.uint8 else None)
    return fields

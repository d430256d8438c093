"""Read a table with a row for each point as a point cloud, whether or not its columns have names."""

import numpy as np

from mmdata.errors import DataError
from mmdata.io.meshes.parsing.colors import color_fields
from mmdata.io.meshes.parsing.columns import Columns, take_columns, to_fields
from mmdata.io.meshes.parsing.dtypes import widen_unsigned
from mmdata.io.meshes.parsing.geometry import Geometry
from mmdata.io.meshes.source import Source
from mmdata.mesh.splitting.ragged import Array, Fields

# A wider table is a picture, an embedding, or a cloud with a column for each point.
_MAX_COLUMNS = 64
# Coordinates, colours and normals.
_USUAL_COLUMNS = 9
# Three columns that stay below this are taken for displacements, and not for colours.
_TOO_DARK = 0.1
# Below this they are read as colours, with a warning.
_SURELY_BRIGHT = 0.5


def cloud_from_table(table: Array, source: Source) -> Geometry:
    """Read unnamed columns as x, y and z, and guess the meaning of the others from their values."""
    if table.ndim != 2 or not 2 <= table.shape[1] <= _MAX_COLUMNS:
        raise DataError(
            f"holds a table of shape {table.shape}; a cloud has a row for each point, "
            f"and 2 to {_MAX_COLUMNS} columns that start with x, y and z"
        )
    if len(table) == 3 and table.shape[1] > _USUAL_COLUMNS:
        source.warn(f"read a table of shape {table.shape} as 3 points; transpose it if each is a column")
    return Geometry(as_coordinates(table[:, :3]), point_data=_name_columns(table[:, 3:], source))


def cloud_from_columns(columns: Columns, source: Source) -> Geometry:
    names = list(columns)
    if (points := take_columns(columns, "x y z", "x y")) is None:
        raise DataError(f"has no columns x and y among {names[:20]}")
    if points.ndim != 2 or points.shape[1] > 3:
        raise DataError("x, y and z must each be one number a point")
    return Geometry(as_coordinates(points), point_data=to_fields(columns, source))


def as_coordinates(table: Array) -> Array:
    """Convert to three columns of floats, without rounding. A 2D cloud lies at z = 0."""
    points = np.zeros((len(table), 3), np.promote_types(table.dtype, np.float32).newbyteorder("="))
    points[:, : table.shape[1]] = table
    return points


def _name_columns(rest: Array, source: Source) -> Fields:
    """Name the columns after x, y and z: one or two triples as colours and normals, or else `extra`."""
    if not rest.size:
        return {}
    # An intensity may stand before or after the colours, so only a constant 255 is surely an opacity.
    if rest.shape[1] == 4 and (rest[:, 3] == 255).all() and _guess_meaning(rest) == "colors":
        return color_fields(rest, 255)
    triples = np.hsplit(rest, rest.shape[1] // 3) if rest.shape[1] in (3, 6) else []
    named = {_guess_meaning(triple): triple for triple in triples}
    if not named or None in named or len(named) < len(triples):
        return {"extra": widen_unsigned(rest)}
    fields = {}
    if "normals" in named:
        fields["normals"] = named["normals"].astype(np.float32)
    if (colors := named.get("colors")) is not None:
        if "normals" not in named and _are_unit_vectors(colors):
            source.warn("read the three columns after x, y and z as colors, but they may be normals")
        elif colors.max() < _SURELY_BRIGHT and not _are_8_bit_levels(colors):
            source.warn(
                "read three columns of small numbers as dark colors; if they are not, name the columns"
            )
        fields |= color_fields(colors)
    return fields


def _guess_meaning(triple: Array) -> str | None:
    # A normal that could not be estimated is written as NaN, and says nothing of the others.
    if not (finite := np.isfinite(triple).all(axis=1)).all():
        return "normals" if _are_unit_vectors(triple[finite]) else None
    if triple.min() < 0:
        return "normals" if _are_unit_vectors(triple) else None
    if triple.max() < _TOO_DARK and not _are_8_bit_levels(triple):
        return None
    # Resampling leaves a white point a rounding error past 1.
    if triple.max() <= 1.001 or (triple.max() <= 255 and (triple % 1 == 0).all()):
        return "colors"
    return None


def _are_8_bit_levels(triple: Array) -> bool:
    """Whether the values are multiples of 1 / 255, so that uint8 loses nothing of them."""
    levels = triple.astype(np.float32) * 255
    return bool(np.allclose(levels, np.rint(levels), rtol=0.002, atol=0))


def _are_unit_vectors(triple: Array) -> bool:
    lengths = np.linalg.norm(triple.astype(np.float64), axis=1)
    is_unit = np.abs(lengths - 1) < 0.01
    return bool(is_unit.any() and (is_unit | (lengths == 0)).all())

"""OFF files, with the C, N and ST variants.

Parsed here because trimesh covers concave faces wrongly and drops colours.
"""

import re

import numpy as np

from mmdata.errors import DataError
from mmdata.io.meshes.parsing.colors import color_fields, trailing_colors
from mmdata.io.meshes.parsing.dtypes import narrow
from mmdata.io.meshes.parsing.geometry import Geometry
from mmdata.io.meshes.parsing.text import Lines, decode, whole_numbers
from mmdata.io.meshes.source import Source
from mmdata.mesh.splitting.ragged import Array, Fields, Ragged, runs

KEYWORD = re.compile(r"\s*+(?:#.*+\s*+)*+((?:ST|C|N|4)*+)(?i:OFF)([ \t]+BINARY)?")


def read_off(source: Source) -> Geometry:
    text, flags, first_line = decode(source.data), "", 1
    # The keyword is optional, and the counts may follow it without a blank.
    if keyword := KEYWORD.match(text):
        if keyword[2] or "4" in keyword[1]:
            raise DataError("binary and four-dimensional OFF files are not supported; save it as plain OFF")
        text, flags, first_line = text[keyword.end() :], keyword[1], keyword[0].count("\n") + 1
    lines = Lines(text, first_line)
    n_vertices, n_faces = _read_counts(lines, source)
    geometry = _read_vertices(lines, 1 + np.arange(n_vertices), flags)
    geometry.faces, geometry.face_data = _read_faces(lines, 1 + n_vertices + np.arange(n_faces), source)
    return geometry


def _read_counts(lines: Lines, source: Source) -> tuple[int, int]:
    if not len(lines):
        raise DataError("has no vertex and face counts; the file may be cut off")
    n_vertices, n_faces = whole_numbers(lines.table(np.array([0]), 0, 2)[0], "a count").tolist()
    if n_vertices < 1 or n_faces < 0:
        raise DataError(f"declares {n_vertices} vertices and {n_faces} faces")
    spare = len(lines) - 1 - n_vertices - n_faces
    if spare < 0:
        raise DataError(
            f"declares {n_vertices} vertices and {n_faces} faces, but has {len(lines) - 1} lines for them; "
            "the file may be cut off"
        )
    if spare:
        source.warn(f"left out {spare} lines after the declared vertices and faces")
    return n_vertices, n_faces


def _read_vertices(lines: Lines, rows: Array, flags: str) -> Geometry:
    width = int(lines.sizes[rows[0]])
    lines.require(rows, lines.sizes[rows] == width, f"should have {width} numbers, like the first vertex")
    table = lines.table(rows, 0, max(width, 3))
    fields, rest = {}, table[:, 3:]
    if "N" in flags and rest.shape[1] >= 3:
        fields["normals"], rest = rest[:, :3].astype(np.float32), rest[:, 3:]
    if "ST" in flags and rest.shape[1] >= 2:
        fields["uv"], rest = rest[:, -2:].astype(np.float32), rest[:, :-2]
    if "C" in flags and rest.shape[1] in (3, 4):
        fields |= color_fields(rest)
    elif rest.shape[1]:
        fields["extra"] = narrow(rest.copy())
    return Geometry(narrow(table[:, :3].copy()), point_data=fields)


def _read_faces(lines: Lines, rows: Array, source: Source) -> tuple[Ragged, Fields]:
    sizes = whole_numbers(lines.table(rows, 0, 1)[:, 0], "a face's corner count")
    extras = lines.sizes[rows] - 1 - sizes
    lines.require(rows, (sizes >= 0) & (extras >= 0), "has fewer corners than it declares")
    corners = whole_numbers(lines.numbers(runs(lines.starts[rows] + 1, sizes)), "a vertex index")
    if (~np.isin(extras, (0, 1, 3, 4))).any():
        source.warn("left out numbers after the corners of faces, which are not colours")
    return Ragged(corners, sizes), _read_face_colors(lines, lines.starts[rows] + 1 + sizes, extras)


def _read_face_colors(lines: Lines, starts: Array, extras: Array) -> Fields:
    """Read what follows each face's corners: nothing, an index into a colour map, RGB or RGBA."""
    fields = trailing_colors(lines, starts, extras)
    if (indexed := extras == 1).any():
        fields["color_index"] = np.full(len(starts), -1, np.float32)
        fields["color_index"][indexed] = lines.numbers(starts[indexed])
    return fields

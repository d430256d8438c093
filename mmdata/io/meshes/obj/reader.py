"""Wavefront OBJ files.

Parsed here because trimesh covers concave faces wrongly, and splits and reorders vertices at texture seams
and between materials.
"""

import re

import numpy as np
import pyarrow.compute as pc

from mmdata.errors import DataError
from mmdata.io.meshes.obj.materials import argument, color_vertices, face_texture, read_materials
from mmdata.io.meshes.parsing.colors import trailing_colors
from mmdata.io.meshes.parsing.dtypes import narrow
from mmdata.io.meshes.parsing.geometry import Geometry
from mmdata.io.meshes.parsing.text import Keywords, Lines, decode, parse_numbers, whole_numbers
from mmdata.io.meshes.source import Source
from mmdata.mesh.splitting.polygons import polyline_segments
from mmdata.mesh.splitting.ragged import Array, Ragged, runs

_LABELS = {"o": "object", "g": "group", "usemtl": "material"}
# Smoothing groups (s, mg) are hints for renderers, and points (p) are vertices that are kept anyway.
_KNOWN = {"v", "vt", "vn", "f", "l", "p", "s", "mg", "mtllib", *_LABELS}
# Only these lines are joined: a comment or a Windows path may end in a backslash and continue nothing.
_CONTINUED = re.compile(r"^[ \t]*(?:v[tn]?|[flp])\b(?:[^\n#\\]*\\[ \t]*\n)+.*", re.MULTILINE)


def read_obj(source: Source) -> Geometry:
    lines = Lines(_join_continued_lines(decode(source.data)))
    keywords = Keywords(lines.words.take(lines.starts))
    if not len(vertices := keywords.find("v")):
        raise DataError("holds no vertices")
    if not source.data.endswith((b"\n", b"\r")):
        _check_last_line(lines)
    if unknown := [name[:20] for name in keywords.names if name not in _KNOWN]:
        source.warn(f"left out the lines that start with {unknown[:10]}")
    geometry = _read_vertices(lines, vertices)
    faces, polylines = keywords.find("f"), keywords.find("l")
    if len(faces):
        _read_faces(lines, keywords, faces, geometry, source)
    elif len(polylines):
        corners = _Corners(lines, polylines)
        points = corners.indices(0, vertices, "vertex")
        geometry.faces = Ragged.from_table(polyline_segments(Ragged(points, corners.sizes)))
    if len(faces) and len(polylines):
        source.warn(f"kept the faces and left out {len(polylines)} polylines")
    for name, keyword in (("uv", "vt"), ("normals", "vn")):
        if name not in geometry.corner_data and len(rows := keywords.find(keyword)):
            if len(rows) == len(geometry.points):
                geometry.point_data[name] = _read_vectors(lines, rows, name)
            else:
                source.warn(f"left out {len(rows)} {keyword!r} lines that no face uses")
    return geometry


def _join_continued_lines(text: str) -> str:
    if "\\" not in text:
        return text
    # The line ends move to the back, so that later lines keep their numbers.
    return _CONTINUED.sub(lambda line: re.sub(r"\\\s*?\n", " ", line[0]) + "\n" * line[0].count("\n"), text)


def _check_last_line(lines: Lines) -> None:
    """Refuse an unfinished last face, which is the only sign that an OBJ file is truncated."""
    keyword, *corners = lines.words[lines.starts[-1] :].to_pylist()
    forms = {re.sub(r"[^/]+", "0", corner) for corner in corners}
    if keyword == "f" and (len(corners) < 3 or len(forms) > 1):
        raise DataError(f"line {lines.number(-1)}: the last face is unfinished; the file may be cut off")


def _read_vertices(lines: Lines, rows: Array) -> Geometry:
    """Read the `v` lines: x y z, and then nothing, a weight, RGB or RGBA."""
    points = narrow(lines.table(rows, 1, 3))
    extras = lines.sizes[rows] - 4
    lines.require(rows, np.isin(extras, (0, 1, 3, 4)), "should have 3, 4, 6 or 7 numbers")
    fields = trailing_colors(lines, lines.starts[rows] + 4, extras)
    if (weighted := extras == 1).any():
        fields["weight"] = np.ones(len(rows), np.float32)
        fields["weight"][weighted] = lines.table(rows[weighted], 4, 1)[:, 0]
    return Geometry(points, point_data=fields)


def _read_vectors(lines: Lines, rows: Array, name: str) -> Array:
    if name == "normals":
        return lines.table(rows, 1, 3).astype(np.float32)
    uv, has_v = np.zeros((len(rows), 2), np.float32), lines.sizes[rows] > 2
    uv[:, :1], uv[has_v, 1:] = lines.table(rows, 1, 1), lines.table(rows[has_v], 2, 1)
    return uv


def _read_faces(lines: Lines, keywords: Keywords, rows: Array, geometry: Geometry, source: Source) -> None:
    corners = _Corners(lines, rows)
    geometry.faces = Ragged(corners.indices(0, keywords.find("v"), "vertex"), corners.sizes)
    has_uv = np.zeros(len(rows), bool)
    for slot, (name, keyword) in enumerate((("uv", "vt"), ("normals", "vn")), 1):
        defined = keywords.find(keyword)
        if len(defined) and ((indices := corners.indices(slot, defined, f"{keyword!r} line")) >= 0).any():
            # The added row of zeros serves the corners that name none.
            vectors = np.pad(_read_vectors(lines, defined, name), ((0, 1), (0, 0)))
            geometry.corner_data[name] = vectors[indices]
            if name == "uv":
                has_uv = np.logical_and.reduceat(indices >= 0, geometry.faces.starts)
    for keyword, name in _LABELS.items():
        labels, names = _label_faces(lines, keywords.find(keyword), rows)
        if labels.min() != labels.max():
            geometry.face_data[name] = labels
        if keyword == "usemtl":
            libraries = [argument(lines.raw(line)) for line in keywords.find("mtllib")]
            materials = read_materials(labels, names, libraries, "uv" in geometry.corner_data, source)
            # First, while the vertex colours are still the file's own.
            geometry.texture = face_texture(geometry, geometry.faces, labels, materials, has_uv)
            color_vertices(geometry, geometry.faces, labels, materials)


def _label_faces(lines: Lines, statements: Array, faces: Array) -> tuple[Array, list[str]]:
    """Return each face's label, or -1 before the first statement, and the names of the labels."""
    numbers: dict[str, int] = {}
    given = [numbers.setdefault(argument(lines.raw(line)), len(numbers)) for line in statements]
    return np.array([-1, *given])[np.searchsorted(statements, faces)], list(numbers)


class _Corners:
    """The words of faces or polylines. Each has up to three slots: vertex/texture/normal."""

    def __init__(self, lines: Lines, rows: Array) -> None:
        self.sizes: Array = lines.sizes[rows] - 1
        self._lines, self._rows = lines, np.repeat(rows, self.sizes)
        split = pc.split_pattern(lines.words.take(runs(lines.starts[rows] + 1, self.sizes)), "/")
        self._words = split.flatten()
        self._n_slots = pc.list_value_length(split).to_numpy()
        self._starts = np.cumsum(self._n_slots) - self._n_slots
        self._filled = pc.binary_length(self._words).to_numpy() > 0
        lines.require(rows, self.sizes > 0, "has no corners")

    def indices(self, slot: int, defined: Array, what: str) -> Array:
        """Return zero-based indices into the lines `defined`, and -1 where a corner leaves the slot empty."""
        given = np.flatnonzero(self._n_slots > slot)
        if slot:
            given = given[self._filled[self._starts[given] + slot]]
        rows = self._rows[given]
        words = self._words.take(self._starts[given] + slot)
        written = whole_numbers(parse_numbers(words, lambda i: self._lines.number(rows[i])), "an index")
        found = written - 1
        # A negative index counts back from its own line.
        relative = written < 0
        found[relative] += 1 + np.searchsorted(defined, rows[relative])
        # Some writers put 0 in a texture or normal slot that they leave empty.
        valid = (found >= 0) & (found < len(defined)) | (written == 0) & (slot > 0)
        self._lines.require(rows, valid, f"names a {what} out of range: there are {len(defined)}, from 1")
        indices = np.full(len(self._rows), -1)
        indices[given] = found
        return indices

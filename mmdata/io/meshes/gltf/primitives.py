"""The primitives of a glTF mesh as points, cells and fields, before the scene moves them."""

from dataclasses import dataclass

import numpy as np

from mmdata.errors import DataError
from mmdata.io.meshes.gltf.document import Document, Json
from mmdata.io.meshes.gltf.materials import BaseColor, base_color
from mmdata.io.meshes.parsing.colors import color_fields, linear_to_srgb
from mmdata.io.meshes.parsing.dtypes import widen_unsigned
from mmdata.io.meshes.parsing.text import whole_numbers
from mmdata.mesh.splitting.polygons import polyline_segments, split_strips
from mmdata.mesh.splitting.ragged import Array, Fields, Ragged, check_indices

_POINTS, _LINES, _LINE_LOOP, _LINE_STRIP, _TRIANGLES, _TRIANGLE_STRIP, _TRIANGLE_FAN = range(7)


@dataclass
class MeshPart:
    """Vertices with their fields, and a table of cells and a colour for each primitive that draws them."""

    points: Array
    fields: Fields
    cells: list[Array]
    base_colors: list[BaseColor]


def read_parts(document: Document, mesh: Json, morph_weights: list[float]) -> list[MeshPart]:
    """Read a mesh's primitives. Those that share vertices make one part, so that none is repeated."""
    groups: dict[str, list[Json]] = {}
    for primitive in mesh["primitives"]:
        if "POSITION" in primitive["attributes"]:
            key = repr((sorted(primitive["attributes"].items()), primitive.get("targets")))
            groups.setdefault(key, []).append(primitive)
        else:
            document.source.warn("left out a primitive without positions")
    return [_read_part(document, primitives, morph_weights) for primitives in groups.values()]


def _read_part(document: Document, primitives: list[Json], morph_weights: list[float]) -> MeshPart:
    fields = _read_attributes(document, primitives[0], morph_weights)
    points = fields.pop("POSITION").astype(np.float64)
    cells = [_read_cells(document, primitive, len(points)) for primitive in primitives]
    own = fields.pop("COLOR_0", None)
    if own is not None:
        own = own / (1.0 if own.dtype.kind == "f" else np.iinfo(own.dtype).max)
    rgb = None if own is None else own[:, :3]
    base_colors = [base_color(document, primitive, fields, rgb, len(points)) for primitive in primitives]
    colors = _vertex_colors(base_colors, cells, own, len(points))
    if "NORMAL" in fields:
        fields["normals"] = fields.pop("NORMAL").astype(np.float32)
    if "TEXCOORD_0" in fields:
        # glTF counts v from the top, and the other formats from the bottom.
        fields["uv"] = (fields.pop("TEXCOORD_0") * [1, -1] + [0, 1]).astype(np.float32)
    named = {name: widen_unsigned(v[:, 0] if v.shape[1] == 1 else v) for name, v in fields.items()}
    return MeshPart(points, named | colors, cells, base_colors)


def _read_attributes(document: Document, primitive: Json, morph_weights: list[float]) -> Fields:
    accessor = document.item("accessors", primitive["attributes"]["POSITION"])
    if accessor["type"] != "VEC3" or not document.has_values(primitive["attributes"]["POSITION"]):
        raise DataError("a primitive has no 3D positions; if the file is compressed, export it uncompressed")
    fields = {name: document.array(index) for name, index in primitive["attributes"].items()}
    for name, values in fields.items():
        if len(values) != accessor["count"]:
            raise DataError(f"the attribute {name} has {len(values)} values for {accessor['count']} vertices")
    for weight, target in zip(morph_weights, primitive.get("targets", []), strict=False):
        for name in target.keys() & fields.keys() if weight else ():
            shift = document.array(target[name])
            fields[name] = fields[name].astype(np.float32)
            fields[name][:, : shift.shape[1]] += weight * shift
    return fields


def _read_cells(document: Document, primitive: Json, n_points: int) -> Array:
    indices = np.arange(n_points)
    if "indices" in primitive:
        indices = whole_numbers(document.array(primitive["indices"]).reshape(-1), "a vertex index")
        check_indices(indices, n_points)
    mode = primitive.get("mode", _TRIANGLES)
    if width := {_POINTS: 1, _LINES: 2, _TRIANGLES: 3}.get(mode):
        if len(indices) % width:
            raise DataError(f"a primitive has {len(indices)} corners, which is no multiple of {width}")
        return indices.reshape(-1, width)
    if mode in (_LINE_LOOP, _LINE_STRIP):
        path = np.append(indices, indices[:1]) if mode == _LINE_LOOP else indices
        return polyline_segments(Ragged.from_table(path[None]))
    if mode == _TRIANGLE_STRIP:
        return split_strips(Ragged.from_table(indices[None]))[0]
    if mode == _TRIANGLE_FAN:
        return np.column_stack([np.repeat(indices[:1], len(indices[2:])), indices[1:-1], indices[2:]])
    raise DataError(f"a primitive has the unknown mode {mode!r}")


def _vertex_colors(
    base_colors: list[BaseColor], cells: list[Array], own: Array | None, n_points: int
) -> Fields:
    """Multiply each vertex's own colour by its first primitive's material colour, and encode it as sRGB."""
    tint, is_tinted = np.ones((n_points, 3)), False
    for base, table in reversed(list(zip(base_colors, cells, strict=True))):
        used = np.flatnonzero(np.bincount(table.reshape(-1)))
        if (color := base.tint(used)) is not None:
            tint[used], is_tinted = color, True
    if own is None:
        return color_fields(linear_to_srgb(tint), 1) if is_tinted else {}
    channels = own.copy()
    channels[:, :3] = linear_to_srgb(own[:, :3] * tint)
    return color_fields(channels, 1)

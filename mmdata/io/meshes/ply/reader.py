"""PLY files, text and binary.

Parsed here because trimesh fails on faces stored before vertices and on binary faces of mixed sizes, covers
concave faces wrongly, and splits vertices at texture seams.
"""

import numpy as np

from mmdata.errors import DataError
from mmdata.io.meshes.parsing.colors import scale_to_uint8
from mmdata.io.meshes.parsing.columns import Columns, take_columns, to_fields, warn_of_guessed_names
from mmdata.io.meshes.parsing.dtypes import narrow
from mmdata.io.meshes.parsing.geometry import Geometry
from mmdata.io.meshes.parsing.text import whole_numbers
from mmdata.io.meshes.ply.body import read_elements
from mmdata.io.meshes.ply.header import INDEX_LISTS, Header, split_header
from mmdata.io.meshes.ply.textures import apply_textures
from mmdata.io.meshes.source import Source
from mmdata.mesh.splitting.polygons import split_strips
from mmdata.mesh.splitting.ragged import Array, Fields, Ragged

# The constant spherical harmonic, 1 / (2 sqrt(pi)).
_SH_C0 = 0.28209479177387814


def read_ply(source: Source) -> Geometry:
    header, body = split_header(source.data)
    names = [prop.name for element in header.elements for prop in element.properties]
    warn_of_guessed_names(names, source.data[: max(len(source.data) - len(body), 0)], source)
    elements = read_elements(header, body)
    if not (vertices := elements.pop("vertex", None)):
        raise DataError("holds no vertices")
    geometry = Geometry(_take_points(vertices, header), point_data=to_fields(vertices, source))
    _color_splats(geometry.point_data)
    # Kept here, since taking the faces fills in the lists that are empty.
    texcoord = elements.get("face", {}).get("texcoord")
    _take_faces(elements, geometry, source)
    geometry.global_data = {name: to_fields(columns, source) for name, columns in elements.items()}
    if header.textures:
        has_uv = texcoord.sizes > 0 if isinstance(texcoord, Ragged) and "uv" in geometry.corner_data else None
        apply_textures(geometry, header.textures, has_uv, source)
    return geometry


def _color_splats(fields: Fields) -> None:
    """Give Gaussian splats the part of their colour that is the same from every side, and their opacity."""
    terms = [fields[name] for name in ("f_dc_0", "f_dc_1", "f_dc_2") if name in fields]
    if len(terms) < 3 or "colors" in fields or any(term.ndim != 1 for term in terms):
        return
    fields["colors"] = scale_to_uint8(0.5 + _SH_C0 * np.column_stack(terms), 1)
    if "opacity" in fields:
        fields.setdefault("alpha", scale_to_uint8(1 / (1 + np.exp(-fields["opacity"].astype(float))), 1))


def _take_indices(columns: Columns, element: str) -> Ragged:
    lists = {name: column for name, column in columns.items() if isinstance(column, Ragged)}
    names = [name for name in lists if name.lower() in INDEX_LISTS] or list(lists)
    if len(names) != 1:
        raise DataError(f"the {element!r} element has no list named 'vertex_indices'")
    del columns[names[0]]
    return Ragged(whole_numbers(lists[names[0]].values, "a vertex index"), lists[names[0]].sizes)


def _take_points(vertices: Columns, header: Header) -> Array:
    if (points := take_columns(vertices, "x y z", "x y")) is None:
        raise DataError("the 'vertex' element has no properties x and y")
    if points.shape[1] == 2:
        points = np.pad(points, ((0, 0), (0, 1)))
    properties = next(element.properties for element in header.elements if element.name == "vertex")
    if any(prop.type == "f8" and prop.name.lower() in ("x", "y", "z") for prop in properties):
        return points.astype(np.float64)
    return points if points.dtype == np.float32 else narrow(points.astype(np.float64))


def _take_faces(elements: dict[str, Columns], geometry: Geometry, source: Source) -> None:
    """Take the cells from faces, else from strips, else from edges."""
    if columns := elements.pop("face", None):
        geometry.faces = _take_indices(columns, "face")
        _take_corner_uv(columns, geometry.faces, geometry)
        geometry.face_data = to_fields(columns, source)
    elif columns := elements.pop("tristrips", None):
        geometry.faces = Ragged.from_table(split_strips(_cut_strips(_take_indices(columns, "tristrips")))[0])
        if columns:
            source.warn(f"left out the strips' properties {list(columns)}")
    elif (ends := take_columns(elements.get("edge", {}), "vertex1 vertex2")) is not None:
        geometry.faces = Ragged.from_table(whole_numbers(ends, "a vertex index"))
        geometry.face_data = to_fields(elements.pop("edge"), source)
    for name in ("tristrips", "edge"):
        if geometry.faces is not None and elements.pop(name, {}):
            source.warn(f"kept the faces and left out the {name!r} element")


def _take_corner_uv(columns: Columns, faces: Ragged, geometry: Geometry) -> None:
    uv = columns.get("texcoord")
    if isinstance(uv, Ragged) and (textured := uv.sizes == 2 * faces.sizes)[uv.sizes > 0].all():
        del columns["texcoord"]
        geometry.corner_data["uv"] = np.zeros((len(faces.values), 2), np.float32)
        geometry.corner_data["uv"][np.repeat(textured, faces.sizes)] = uv.values.reshape(-1, 2)


def _cut_strips(lists: Ragged) -> Ragged:
    """Cut index lists into strips. A strip ends at -1, and at the end of its list."""
    marked = np.insert(lists.values, np.cumsum(lists.sizes), -1)
    return Ragged(marked[marked != -1], np.diff(np.flatnonzero(marked == -1), prepend=-1) - 1)

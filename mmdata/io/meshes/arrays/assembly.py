"""Make a mesh of named arrays. The cells are found by name, and each field's place by its length."""

from typing import Any

import numpy as np

from mmdata.errors import DataError
from mmdata.io.meshes.arrays.selection import (
    CASE_POINTS,
    CELL_NAMES,
    FACE_NAMES,
    SOLID_NAMES,
    Selection,
    find_name,
)
from mmdata.io.meshes.parsing.clouds import as_coordinates, cloud_from_columns, cloud_from_table
from mmdata.io.meshes.parsing.colors import color_fields
from mmdata.io.meshes.parsing.columns import Columns
from mmdata.io.meshes.parsing.dtypes import widen_unsigned
from mmdata.io.meshes.parsing.geometry import Geometry, to_mesh
from mmdata.io.meshes.parsing.text import whole_numbers
from mmdata.io.meshes.source import Source
from mmdata.mesh.domain import AnyMesh, DomainMesh
from mmdata.mesh.splitting.ragged import Array, Fields, Ragged, check_indices

_COLOR_NAMES = ("colors", "color", "rgb")
# Six times the volume over the cube of the longest edge. A regular tetrahedron has 0.7.
_FLAT = 0.05


def assemble(selection: Selection, arrays: Fields, attributes: dict[str, Any], source: Source) -> AnyMesh:
    """Make a mesh of the `arrays` that were read for `selection`. The `attributes` become global data."""
    for what, names in (("groups", selection.groups), ("stacks", selection.other_stacks)):
        if names:
            source.warn(f"left out the {what} {list(names[:10])}; name one with key=")
    if selection.places.get("normal") is not None and "normals" not in arrays:  # As in ModelNet40's stacks.
        arrays["normals"] = arrays.pop("normal")
    if selection.points:
        geometry = _to_geometry(arrays, selection.points, source)
        geometry.global_data = attributes | geometry.global_data
        return to_mesh(geometry, source)
    parts = {}
    for part, points in CASE_POINTS.items():
        if points in arrays:
            own = {name: arrays.pop(name) for name in list(arrays) if name.startswith(f"{part}_")}
            parts[part] = to_mesh(_to_geometry(own, [points], source), source)
    shared = attributes | {name: widen_unsigned(array) for name, array in arrays.items()}
    interior = parts.pop(next(iter(parts)))
    if parts:
        return DomainMesh(interior, parts, shared)
    return interior.replace(global_data=dict(interior.global_data.items()) | shared)


def _to_geometry(arrays: Fields, points: list[str], source: Source) -> Geometry:
    tables = [arrays.pop(name) for name in points]
    geometry = (
        _to_cloud(tables[0], source) if len(tables) == 1 else Geometry(as_coordinates(np.stack(tables, 1)))
    )
    n_cells = _take_cells(arrays, geometry, source)
    for name, array in arrays.items():
        if array.dtype.names:
            source.warn(f"left out {name!r}, which is an array of records")
        elif array.shape[:1] == (len(geometry.points),) and name not in ("edges", "stl_centers", "stl_areas"):
            geometry.point_data |= _as_fields(name, array, geometry.point_data)
        elif array.shape[:1] == (n_cells,):
            geometry.face_data |= _as_fields(name, array, geometry.face_data)
        else:
            geometry.global_data[name] = widen_unsigned(array)
            if n_cells is None and _may_be_cells(array, len(geometry.points)):
                source.warn(f"was read as a cloud; if {name!r} holds its cells, name that 'faces' or 'tets'")
    return geometry


def _to_cloud(array: Array, source: Source) -> Geometry:
    if array.dtype.names and array.ndim == 1:
        columns: Columns = {name: array[name] for name in array.dtype.names}
        return cloud_from_columns(columns, source)
    if array.dtype.names:
        raise DataError(f"holds records of shape {array.shape}; a cloud has one record for each point")
    return cloud_from_table(array, source)


def _take_cells(arrays: Fields, geometry: Geometry, source: Source) -> int | None:
    """Move the cells from `arrays` to `geometry`, and return their number."""
    n_points = len(geometry.points)
    # A single number is a count, and one number a point is a field, such as the cell that a particle is in.
    tables = {n: a for n, a in arrays.items() if a.shape not in ((), (n_points,)) or n.lower() in FACE_NAMES}
    if (name := find_name(tables, CELL_NAMES)) is None:
        return None
    table, kind = arrays.pop(name), name.lower()
    if others := [n for n, a in tables.items() if n != name and n.lower() in CELL_NAMES and a.ndim == 2]:
        source.warn(f"took the cells from {name!r}, and kept {others} only as numbers")
    if kind == "stl_faces" and table.size % 3 == 0:
        table = table.reshape(-1, 3)
    if table.ndim != 2 or table.dtype.names:
        raise DataError(
            f"{name!r} must be a table of point indices, a row a cell, not of shape {table.shape}"
        )
    table, width = whole_numbers(table, "a vertex index"), table.shape[1]
    # Read as three long polygons, a table with a column for each triangle would repeat their corners.
    if len(table) in (3, 4) and width > 4 and all(len(np.unique(row)) < width for row in table):
        raise DataError(f"{name!r} has the shape {table.shape}; transpose it, so that each cell is a row")
    if kind not in FACE_NAMES and (width > 4 or (kind in SOLID_NAMES and width != 4)):
        raise DataError(
            f"cannot tell the kind of cell that has {width} corners in {name!r}. Name the array 'faces' if "
            "they are polygons, or save the mesh as VTU, which records the kinds"
        )
    check_indices(table, n_points)
    if width > 3 and len(table) > 2 and (table[:, 0] == width - 1).all():
        source.warn(
            f"read the first column of {name!r} as indices; remove it if it is PyVista's corner count"
        )
    is_solid = kind not in FACE_NAMES and width == 4 and len(table) > 0
    if is_solid and kind not in SOLID_NAMES and _are_quadrilaterals(geometry.points, table):
        source.warn(f"read the flat cells of {name!r} as quadrilaterals; name the array 'faces' or 'tets'")
        is_solid = False
    if is_solid:
        geometry.simplices = table.copy()
    else:
        geometry.faces = Ragged.from_table(table.copy())
    return len(table)


def _are_quadrilaterals(points: Array, cells: Array) -> bool:
    """Whether cells of four corners are flat, and none shares three with another as tetrahedra do."""
    corners = points[cells[:: len(cells) // 1000 + 1]].astype(np.float64)
    edges = corners[:, 1:] - corners[:, :1]
    if np.median(np.abs(np.linalg.det(edges)) - _FLAT * np.linalg.norm(edges, axis=2).max(axis=1) ** 3) > 0:
        return False
    triples = np.sort(cells, axis=1)[:, [[0, 1, 2], [0, 1, 3], [0, 2, 3], [1, 2, 3]]].reshape(-1, 3)
    # A few are shared where a triangle is padded to four corners.
    return len(np.unique(triples, axis=0)) > 0.9 * len(triples)


def _may_be_cells(array: Array, n_points: int) -> bool:
    if array.dtype.kind not in "iu" or array.ndim != 2 or not array.size:
        return False
    # PyTorch Geometric gives each triangle a column, and MATLAB counts from 1.
    has_corners = array.shape[1] in (3, 4) or len(array) == 3
    return has_corners and (array.min(), array.max()) in ((0, n_points - 1), (1, n_points))


def _as_fields(name: str, array: Array, taken: Fields) -> Fields:
    if name.lower() in _COLOR_NAMES and array.shape[1:] in ((3,), (4,)) and "colors" not in taken:
        return color_fields(array)
    if name in taken:
        raise DataError(f"has {name!r} twice: as an array, and in the columns of another")
    return {name: widen_unsigned(array)}

"""Find the points among a file's arrays, and choose what belongs to one shape."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mmdata.errors import DataError, suggest
from mmdata.io.compression import check_compression_ratio
from mmdata.io.meshes.options import ReadOptions

SOLID_NAMES = ("tetrahedra", "tetra", "tets")
GENERAL_CELL_NAMES = ("cells", "connectivity", "elements", "simplices")
FACE_NAMES = ("faces", "triangles", "tris", "quads", "polygons", "stl_faces")
CELL_NAMES = (*SOLID_NAMES, *GENERAL_CELL_NAMES, *FACE_NAMES)
# The points of each part of a case, as PhysicsNeMo-Curator saves it for DoMINO.
CASE_POINTS = {"volume": "volume_mesh_centers", "surface": "surface_mesh_centers", "stl": "stl_coordinates"}

_POINT_NAMES = ("points", "xyz", "vertices", "verts", "pos", "positions", "coords", "coord", "pc")
# Three arrays x, y and z are preferred to these.
_RARER_POINT_NAMES = ("coordinates", "nodes", "mesh_pos", "point_cloud", "pointcloud", "data")


class StoredArray(NamedTuple):
    """An array that has not been read. `chunk_bytes` is the least that is decompressed to read any of it."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunk_bytes: int


class Selection(NamedTuple):
    """What to read for one shape.

    Attributes:
        points: The name of the table of points, or those of the three axes, or none in a DoMINO case.
        places: For each array, the index into its first axis, or None for all of it.
        n_bytes: The memory that reading them takes.
        other_stacks: The arrays that hold other shapes than the stack's, and are not read.
        groups: The groups beside the arrays, which are not read either.
    """

    points: list[str]
    places: dict[str, int | None]
    n_bytes: int
    other_stacks: list[str]
    groups: Sequence[str]


def holds_numbers(dtype: np.dtype[Any]) -> bool:
    members = [dtype[name].base for name in dtype.names or ()] or [dtype]
    return all(member.kind in "biuf" and member.itemsize <= 8 for member in members)


def find_name(arrays: Mapping[str, object], names: tuple[str, ...]) -> str | None:
    """Return the first of the names that is there, as the file spells it."""
    spelled = {name.lower(): name for name in arrays}
    return next((spelled[name] for name in names if name in spelled), None)


def select(
    arrays: Mapping[str, StoredArray], options: ReadOptions, file_size: int, groups: Sequence[str] = ()
) -> Selection:
    """Choose the shape whose points are the array `key`. `groups` beside the arrays are named in errors."""
    key, index = options.key, options.index
    points = _find_points(arrays, key, groups)
    if part := next((part for part, name in CASE_POINTS.items() if name == key), None):
        others = tuple(f"{other}_" for other in CASE_POINTS if other != part)
        arrays = {name: array for name, array in arrays.items() if not name.startswith(others)}
    places: dict[str, int | None] = dict.fromkeys(arrays)
    other_stacks = []
    if len(points) == 1 and _is_stack(stack := arrays[points[0]]):
        # PhysicsNeMo's mesh_pos is one shape at several times, and the arrays beside it have no such axis.
        is_motion = points == ["mesh_pos"]
        index = _checked_index(stack.shape, stack.shape[0] - 1 if is_motion and index is None else index)
        stacked = (
            points if is_motion else [n for n, a in arrays.items() if _is_in_stack(n, a, stack.shape[0])]
        )
        places |= dict.fromkeys(stacked, index)
        if not is_motion:
            # A split such as "test" beside "train" would go whole into each shape's global data.
            other_stacks = [
                n for n, a in arrays.items() if _is_stack(a) and a.shape[0] not in stack.shape[:2]
            ]
            places = {name: place for name, place in places.items() if name not in other_stacks}
    elif index is not None:
        found = f"{points[0]!r} has the shape {arrays[points[0]].shape}" if points else "it holds one case"
        raise DataError(f"index= picks a shape from a stack (n_shapes, n_points, 3), but {found}")
    n_bytes = sum(expanded_bytes(arrays[name], place is None) for name, place in places.items())
    check_compression_ratio(n_bytes, file_size)
    return Selection(points, places, n_bytes, other_stacks, groups)


def expanded_bytes(array: StoredArray, is_whole: bool = True) -> int:
    # Smaller numbers become float32 if they are points.
    size = math.prod(array.shape if is_whole else array.shape[1:]) * max(array.dtype.itemsize, 4)
    return max(size, array.chunk_bytes)


def _find_points(arrays: Mapping[str, StoredArray], key: str | None, groups: Sequence[str]) -> list[str]:
    if key is not None:
        if key not in arrays:
            raise DataError(f"has no array of numbers named {key!r}. {suggest(key, [*arrays, *groups])}")
        return [key]
    if name := find_name(arrays, _POINT_NAMES):
        return [name]
    if len(arrays) == 1 and not groups:
        return list(arrays)
    axes = [name for axis in "xyz" if (name := find_name(arrays, (axis,))) and not arrays[name].dtype.names]
    if len(axes) == 3 and len(shapes := {arrays[axis].shape for axis in axes}) == len(min(shapes)) == 1:
        return axes
    if name := find_name(arrays, _RARER_POINT_NAMES):
        return [name]
    if arrays.keys() & CASE_POINTS.values():
        return []
    raise DataError(
        f"cannot tell which of {[*arrays, *groups][:20]} holds the points; name it 'points', or give its "
        "name as key= (in a row, #key=NAME after the file's name)"
    )


def _is_stack(points: StoredArray) -> bool:
    return len(points.shape) == (2 if points.dtype.names else 3)


def _is_in_stack(name: str, array: StoredArray, n_shapes: int) -> bool:
    # One table of cells serves all shapes, even if it happens to have a row for each.
    is_shared = name.lower() in CELL_NAMES and len(array.shape) < 3
    return array.shape[:1] == (n_shapes,) and not is_shared


def _checked_index(shape: tuple[int, ...], index: int | None) -> int:
    if index is None and shape[0] != 1:
        raise DataError(
            f"holds a stack of {shape[0]} shapes, as an array {shape}; pick one with index= "
            "(in a row, #index=0 after the file's name)"
        )
    if not 0 <= (index := index or 0) < shape[0]:
        raise DataError(f"index {index} is out of range: there are {shape[0]} shapes, counted from 0")
    return index

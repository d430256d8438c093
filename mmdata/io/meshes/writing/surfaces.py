"""PLY, OBJ and STL files, through trimesh."""

import re
from typing import Any

import numpy as np

from mmdata.io.meshes.parsing.dtypes import narrow
from mmdata.io.meshes.source import Warn
from mmdata.mesh.interop.arrays import MeshArrays, as_arrays
from mmdata.mesh.mesh import Mesh, tensors_of
from mmdata.mesh.splitting.ragged import Array, Fields
from mmdata.mesh.tensors.named_fields import PLACES

_PLY_COLUMNS = {"colors": ("red", "green", "blue"), "normals": ("nx", "ny", "nz"), "uv": ("s", "t")}
_PLY_RESERVED = ("x", "y", "z", "vertex", "vertex_indices", "count", "index")


def encode_ply(mesh: Mesh, warn: Warn) -> bytes:
    arrays = as_arrays(tensors_of(mesh))
    columns = {"vertex_attributes": _take_ply_columns(arrays.point_data)}
    columns["face_attributes"] = _take_ply_columns(arrays.cell_data)
    _warn_of_rounding(arrays.points, "PLY", warn)
    return bytes(_to_trimesh(arrays, "PLY", warn, **columns).export(file_type="ply", vertex_normal=False))


def encode_obj(mesh: Mesh, warn: Warn) -> bytes:
    arrays = as_arrays(tensors_of(mesh))
    fields, held = arrays.point_data, {}
    if _has_width(fields, "colors", 3) and fields["colors"].dtype == np.uint8:
        held["vertex_colors"] = fields.pop("colors")
    if _has_width(fields, "normals", 3) and len(arrays.cells):
        held["vertex_normals"] = fields.pop("normals")
    text = _to_trimesh(arrays, "OBJ", warn, **held).export(
        file_type="obj",
        include_normals="vertex_normals" in held,
        digits=_decimals(arrays.points, held.get("vertex_normals", arrays.points)),
        header=None,
    )
    # trimesh ends a cloud with a face that has no corners.
    return str(text).rstrip("f \n").encode() + b"\n"


def encode_stl(mesh: Mesh, warn: Warn) -> bytes:
    arrays = as_arrays(tensors_of(mesh))
    _warn_of_rounding(arrays.points, "STL", warn)
    if unused := len(arrays.points) - len(np.unique(arrays.cells)):
        warn(f"left out {unused} points that no triangle uses")
    return bytes(_to_trimesh(arrays, "STL", warn).export(file_type="stl"))


def _to_trimesh(arrays: MeshArrays, format: str, warn: Warn, **held: Any) -> Any:
    """Build the mesh to export, and warn of the fields that are still in `arrays`."""
    import trimesh

    if left := [f"{place}.{name}" for place in PLACES for name in getattr(arrays, place)]:
        warn(f"left out the fields {left}, which cannot be written as {format}; write .vtu to keep them")
    return trimesh.Trimesh(arrays.points, arrays.cells.reshape(-1, 3), process=False, **held)


def _has_width(fields: Fields, name: str, width: int) -> bool:
    return name in fields and fields[name].shape[1:] == (width,)


def _take_ply_columns(fields: Fields) -> Fields:
    """Remove the fields that PLY holds, and return them as its properties."""
    columns: Fields = {}
    for name in list(fields):
        if (values := _as_ply_type(fields[name])) is None:
            continue
        names = _PLY_COLUMNS.get(name, ())
        # Readers rescale colours of other types, so those stay a list under their own name.
        is_group = _has_width(fields, name, len(names)) and (name != "colors" or values.dtype == np.uint8)
        if is_group and not fields.keys() & set(names):
            columns |= dict(zip(names, values.T, strict=True))
        elif re.fullmatch(r"[!-~]+", name) and name.lower() not in _PLY_RESERVED and name not in columns:
            columns[name] = values
        else:
            continue
        del fields[name]
    return columns


def _as_ply_type(values: Array) -> Array | None:
    """Return a field as numbers of a PLY type, alone or in lists of up to 255, or None if it does not fit."""
    kind, size = values.dtype.kind, values.dtype.itemsize
    if kind not in "biuf" or values.ndim > 2 or (values.ndim == 2 and not 0 < values.shape[1] < 256):
        return None
    if kind in "iu" and size == 8:
        return narrowed if np.array_equal(narrowed := values.astype(np.int32), values) else None
    return values.astype({"b1": "u1", "f2": "f4"}.get(f"{kind}{size}", values.dtype))


def _warn_of_rounding(points: Array, format: str, warn: Warn) -> None:
    if narrow(points).dtype != np.float32:
        warn(f"{format} is written in float32, which visibly moves these points; centre them, or write .vtu")


def _decimals(*tables: Array) -> int:
    """Return how many decimal places keep every number exact."""
    smallest = min(np.abs(table[table != 0]).min(initial=1) for table in tables)
    significant = 9 if all(table.dtype == np.float32 for table in tables) else 17
    return significant - 1 - int(np.floor(np.log10(np.fmax(smallest, 1e-30))))

"""NumPy's .npy and .npz files.

`np.load` allocates whatever a header claims, so only its header parser is used. Nothing is unpickled.
"""

import io
import math
import warnings
import zipfile
import zlib

import numpy as np

from mmdata.errors import DataError
from mmdata.io.meshes.clouds import as_coordinates, cloud_from_columns, cloud_from_table
from mmdata.io.meshes.columns import Columns
from mmdata.io.meshes.fields import color_fields, widen_unsigned
from mmdata.io.meshes.geometry import Geometry
from mmdata.io.meshes.source import Source
from mmdata.io.meshes.text import whole_numbers
from mmdata.mesh.splitting.ragged import Array, Fields, Ragged

_POINT_NAMES = ("points", "xyz", "vertices", "verts", "pos", "positions", "coords", "coord", "pc")
_FACE_NAMES = ("faces", "triangles")
_COLOR_NAMES = ("colors", "color", "rgb")
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError, OverflowError)


def read_npy(source: Source) -> Geometry:
    if (array := _parse_array(source.data)) is None:
        raise DataError("holds text, complex numbers or pickled objects; save a plain array of numbers")
    return _to_cloud(array, source)


def read_npz(source: Source) -> Geometry:
    arrays = {}
    for name, data in _unzip(source.data).items():
        if name.endswith(".npy") and (array := _parse_array(data)) is not None:
            arrays[name.removesuffix(".npy")] = array
        else:
            source.warn(f"left out {name!r}, which is not an array of real numbers")
    geometry = _take_points(arrays, source)
    if (faces := _take(arrays, _FACE_NAMES)) is not None:
        if faces.ndim != 2 or faces.dtype.names:
            raise DataError(f"the faces must be a table of point indices, not of shape {faces.shape}")
        geometry.faces = Ragged.from_table(whole_numbers(faces, "a vertex index"))
    for name, array in arrays.items():
        if array.dtype.names:
            source.warn(f"left out {name!r}, which is an array of records")
        elif array.shape[:1] == (len(geometry.points),):
            geometry.point_data |= _as_fields(name, array, geometry.point_data)
        elif faces is not None and array.shape[:1] == (len(faces),):
            geometry.face_data |= _as_fields(name, array, geometry.face_data)
        else:
            geometry.global_data[name] = widen_unsigned(array)
    return geometry


def _unzip(data: bytes) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = archive.infolist()
            # NumPy writes no other method, and deflate cannot grow data more than about 1,000 times.
            if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
                raise zipfile.BadZipFile("its compression is not NumPy's")
            if sum(member.compress_size for member in members) > len(data):
                raise zipfile.BadZipFile("its members claim more bytes than it holds")
            return {member.filename: archive.read(member) for member in members}
    except _ZIP_FAULTS as error:
        raise DataError(f"is cut off, or is not an NPZ file: {error}") from None


def _parse_array(data: bytes) -> Array | None:
    """Return a view of the array in `data`, or None unless it holds real numbers or records of them."""
    stream, formats = io.BytesIO(data), np.lib.format
    try:
        major, _ = formats.read_magic(stream)
        read_header = formats.read_array_header_1_0 if major == 1 else formats.read_array_header_2_0
        with warnings.catch_warnings(action="ignore"):
            shape, is_fortran, dtype = read_header(stream)
    except Exception as error:
        # The header is a Python literal, and a damaged one fails in the tokenizer in many ways.
        raise DataError(f"is cut off, or is not an NPY file: {error!s:.100}") from None
    members = [dtype[name].base for name in dtype.names or ()] or [dtype]
    if not all(member.kind in "biuf" and member.itemsize <= 8 for member in members):
        return None
    held, needed = len(data) - stream.tell(), math.prod(shape) * dtype.itemsize
    if held != needed or not all(0 <= size < 2**31 for size in shape):
        raise DataError(
            f"has {held} bytes of data where the shape {shape} needs {needed}; "
            "the file is cut off, or holds several arrays"
        )
    return np.ndarray(shape, dtype, data, stream.tell(), order="F" if is_fortran else "C")


def _to_cloud(array: Array, source: Source) -> Geometry:
    if array.dtype.names and array.ndim == 1:
        columns: Columns = {name: array[name] for name in array.dtype.names}
        return cloud_from_columns(columns, source)
    if array.dtype.names:
        raise DataError(f"holds records of shape {array.shape}; a cloud has one record for each point")
    return cloud_from_table(array[0] if array.ndim == 3 and len(array) == 1 else array, source)


def _take(arrays: Fields, names: tuple[str, ...]) -> Array | None:
    spelled = {name.lower(): name for name in arrays}
    return next((arrays.pop(spelled[name]) for name in names if name in spelled), None)


def _take_points(arrays: Fields, source: Source) -> Geometry:
    if (table := _take(arrays, _POINT_NAMES)) is not None:
        return _to_cloud(table, source)
    if len(arrays) == 1:
        return _to_cloud(arrays.popitem()[1], source)
    names = list(arrays)
    axes = [axis for name in "xyz" if (axis := _take(arrays, (name,))) is not None]
    if len(axes) == 3 and all(a.ndim == 1 and a.shape == axes[0].shape and not a.dtype.names for a in axes):
        return Geometry(as_coordinates(np.column_stack(axes)))
    raise DataError(f"cannot tell which of the arrays {names[:20]} holds the points; name it 'points'")


def _as_fields(name: str, array: Array, taken: Fields) -> Fields:
    if name.lower() in _COLOR_NAMES and array.shape[1:] in ((3,), (4,)) and "colors" not in taken:
        return color_fields(array)
    if name in taken:
        raise DataError(f"has {name!r} twice: as an array, and in the columns of another")
    return {name: widen_unsigned(array)}

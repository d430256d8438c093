"""NumPy's .npy and .npz files.

`np.load` allocates whatever a header claims, so only its header parser is used. Nothing is unpickled.
"""

import io
import math
import struct
import warnings
import zipfile
import zlib
from typing import IO, NamedTuple

import numpy as np

from mmdata.errors import DataError, as_data_error
from mmdata.io.meshes.arrays.assembly import assemble
from mmdata.io.meshes.arrays.selection import Selection, StoredArray, holds_numbers, select
from mmdata.io.meshes.source import Source
from mmdata.mesh.domain import AnyMesh
from mmdata.mesh.splitting.ragged import Array, Fields

_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError, RuntimeError, OSError)
_PIECE = 1 << 22


class _OpenArray(NamedTuple):
    stored: StoredArray
    stream: IO[bytes]
    start: int
    is_fortran: bool

    def read(self, index: int | None) -> Array:
        shape, dtype = self.stored.shape, self.stored.dtype
        if index is None or self.is_fortran:
            data = _read_bytes(self.stream, self.start, math.prod(shape) * dtype.itemsize)
            whole = np.ndarray(shape, dtype, data, order="F" if self.is_fortran else "C")
            return whole if index is None else whole[index, ...]
        step = math.prod(shape[1:]) * dtype.itemsize
        return np.ndarray(shape[1:], dtype, _read_bytes(self.stream, self.start + index * step, step))


def read_npy(source: Source) -> AnyMesh:
    with source.open() as file:
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        if (array := _open_array(file, size, is_compressed=False)) is None:
            raise DataError("holds text, complex numbers or pickled objects; save a plain array of numbers")
        return assemble(*_read_shape({"points": array}, size, source), {}, source)


def read_npz(source: Source) -> AnyMesh:
    with (
        as_data_error("is cut off, or is not an NPZ file: {error}", (*_ZIP_FAULTS, OverflowError)),
        source.open() as file,
        zipfile.ZipFile(file) as archive,
    ):
        size = file.seek(0, io.SEEK_END)
        selection, arrays = _read_shape(_open_members(archive, file, size, source), size, source)
    return assemble(selection, arrays, {}, source)


def _read_shape(arrays: dict[str, _OpenArray], size: int, source: Source) -> tuple[Selection, Fields]:
    stored = {name: array.stored for name, array in arrays.items()}
    selection = select(stored, source.options, size)
    return selection, {name: arrays[name].read(index) for name, index in selection.places.items()}


def _open_members(
    archive: zipfile.ZipFile, file: IO[bytes], size: int, source: Source
) -> dict[str, _OpenArray]:
    members = archive.infolist()
    # NumPy writes no other method, and the others cannot be expanded a piece at a time.
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        raise zipfile.BadZipFile("its compression is not NumPy's")
    plain = [member.compress_type == zipfile.ZIP_STORED for member in members]
    sizes = [m.file_size if is_plain else m.compress_size for m, is_plain in zip(members, plain, strict=True)]
    if sum(sizes) > size:
        raise zipfile.BadZipFile("its members claim more bytes than it holds")
    arrays = {}
    for member, is_plain in zip(members, plain, strict=True):
        array = None
        if member.filename.endswith(".npy"):
            in_place = is_plain and source.options.index is not None
            stream = _seek_content(file, member) if in_place else archive.open(member)
            array = _open_array(stream, member.file_size, is_compressed=not is_plain)
        if array is None:
            source.warn(f"left out {member.filename!r}, which is not an array of real numbers")
        else:
            arrays[member.filename.removesuffix(".npy")] = array
    return arrays


def _seek_content(file: IO[bytes], member: zipfile.ZipInfo) -> IO[bytes]:
    """Go to an uncompressed member's content. Python 3.11's zipfile would read all that a seek skips."""
    file.seek(member.header_offset + 26)
    file.seek(sum(struct.unpack("<HH", file.read(4))), io.SEEK_CUR)  # Past the name and the extra field.
    return file


def _open_array(stream: IO[bytes], size: int, is_compressed: bool) -> _OpenArray | None:
    """Describe the array in the next `size` bytes, or return None if it holds anything but numbers."""
    start, formats = stream.tell(), np.lib.format
    # The header is a Python literal, and a damaged one fails in the tokenizer in many ways.
    with as_data_error("is cut off, or is not an NPY file: {error!s:.100}"):
        major, _ = formats.read_magic(stream)
        read_header = formats.read_array_header_1_0 if major == 1 else formats.read_array_header_2_0
        # From a copy, since a header may claim any length.
        header = io.BytesIO(stream.read(min(size, 1 << 14)))
        with warnings.catch_warnings(action="ignore"):
            shape, is_fortran, dtype = read_header(header)
    if not holds_numbers(dtype):
        return None
    skipped = formats.MAGIC_LEN + header.tell()
    held, needed = size - skipped, math.prod(shape) * dtype.itemsize
    if held != needed or not all(0 <= length < 2**31 for length in shape):
        raise DataError(
            f"has {held} bytes of data where the shape {shape} needs {needed}; "
            "the file is cut off, or holds several arrays"
        )
    stored = StoredArray(shape, dtype, needed if is_compressed else 0)
    return _OpenArray(stored, stream, start + skipped, is_fortran)


def _read_bytes(stream: IO[bytes], position: int, count: int) -> Array:
    stream.seek(position)
    data = np.empty(count, np.uint8)
    for start in range(0, count, _PIECE):
        if len(piece := stream.read(wanted := min(_PIECE, count - start))) < wanted:
            raise DataError("ends inside an array; the file is cut off")
        data[start : start + wanted] = np.frombuffer(piece, np.uint8)
    return data

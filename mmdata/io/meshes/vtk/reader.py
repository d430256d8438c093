"""VTK files, legacy and XML. VTK reads them in a child process, after the checks that it leaves out."""

import codecs
import math
import re
from typing import Any

from mmdata.errors import DataError
from mmdata.extras import require_extra
from mmdata.io.meshes.parsing.isolation import read_isolated
from mmdata.io.meshes.parsing.text import decode
from mmdata.io.meshes.source import Source
from mmdata.io.meshes.vtk import companions
from mmdata.io.meshes.vtk.meshes import from_blocks
from mmdata.io.meshes.vtk.solver_files import COMPRESSED_GROWTH, GROWTH, read_solver_file
from mmdata.mesh.domain import AnyMesh

_READER = "mmdata.io.meshes.vtk.child:read_arrays"
_XML_TYPE = re.compile(rb"""<VTKFile\b[^>]*?\stype\s*=\s*["'](\w+)""")
_XML_TYPES = ("UnstructuredGrid", "PolyData", "StructuredGrid", "RectilinearGrid", "ImageData")
_LEGACY_START = re.compile(r"\s*# vtk DataFile", re.IGNORECASE)
_TEXT_HEADER = re.compile(r"\s*# vtk.*\n.*\n\s*ascii\b", re.IGNORECASE)
_EMPTY_LIST = re.compile(r"\n(?:VERTICES|LINES|POLYGONS|TRIANGLE_STRIPS) +0 +0 *(?=\n)(?!\s*OFFSETS)")
_EXTENT = re.compile(rb"""\s(Whole)?Extent\s*=\s*["']\s*((?:-?\d{1,18}\s+){5}-?\d{1,18})""")


def is_vtk(data: bytes) -> bool:
    return bool(_LEGACY_START.match(decode(data[:256])) or _XML_TYPE.search(data[:1024]))


def read_vtk(source: Source) -> AnyMesh:
    require_extra("vtk")
    is_legacy = _LEGACY_START.match(decode(source.data[:256]))
    data = _plain_legacy(source.data) if is_legacy else _checked_xml(source.data)
    arrays = read_isolated(_READER, data, COMPRESSED_GROWTH if b"compressor" in data[:1024] else GROWTH)
    if not len(arrays["points"]):
        raise DataError("holds no vertices")
    if is_legacy:
        _check_legacy_is_whole(source.data, arrays)
    return from_blocks({"blocks": [arrays | {"path": ()}], "global_data": {}, "losses": []}, source)


def read_vtkhdf(source: Source) -> AnyMesh:
    return read_solver_file(source, "vtkhdf", companions.linked_files)


def _plain_legacy(data: bytes) -> bytes:
    """Give a text file the encoding and line ends that VTK needs, without the empty lists it refuses."""
    if not _TEXT_HEADER.match(decode(data[:4096])):
        return data
    return _EMPTY_LIST.sub("", decode(data).lstrip()).encode() + b"\n\n"


def _check_legacy_is_whole(data: bytes, arrays: dict[str, Any]) -> None:
    """Refuse a legacy file that is truncated between two sections. The format has no end mark."""
    if re.search(rb"(?i)\n(?:(?:POINT|CELL)_DATA \d+|SCALARS .*\n[LOKUP_TABE]*)\Z", data[-512:]):
        raise DataError("ends where a field should start; the file may be cut off")
    if len(arrays["types"]) or not re.search(rb"(?i)\sDATASET\s+UNSTRUCTURED_GRID", data[:1024]):
        return
    cells = re.search(rb"(?i)\nCELLS\s+\d+\s+(\d)", data)
    if cells[1] != b"0" if cells else not arrays["point_data"]:
        raise DataError("is an unstructured grid without CELLS and CELL_TYPES; the file may be cut off")


def _checked_xml(data: bytes) -> bytes:
    if not (found := _XML_TYPE.search(data[:65536])):
        raise DataError("is not a VTK file: it starts with neither '# vtk DataFile' nor <VTKFile>")
    if (kind := found[1].decode()) not in _XML_TYPES:
        raise DataError(f"holds a VTK {kind}; give it that kind's extension, such as .vtm, .pvtu or .pvd")
    if b"</VTKFile" not in data[-4096:]:
        raise DataError("does not end with </VTKFile>; the file may be cut off")
    if kind in _XML_TYPES[2:]:
        _check_pieces_fill_grid(data)
    return data.removeprefix(codecs.BOM_UTF8).lstrip()


def _check_pieces_fill_grid(data: bytes) -> None:
    """Refuse a grid that its pieces do not cover, where VTK would return uninitialized memory."""
    missing = 0
    for is_whole, numbers in _EXTENT.findall(data):
        ends = [int(number) for number in numbers.split()]
        n_points = math.prod(max(high - low + 1, 0) for low, high in zip(ends[::2], ends[1::2], strict=True))
        missing += n_points if is_whole else -n_points
    if missing > 0:
        raise DataError(f"its pieces lack {missing} points of the grid's WholeExtent")

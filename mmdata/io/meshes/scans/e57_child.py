"""E57 files, in the reader's child process.

pye57's `read_scan` takes colours for bytes and knows no normals, so the points are read through its bindings.
"""

from typing import Any

import numpy as np
from pye57 import E57, ScanHeader, libe57
from pye57.utils import convert_spherical_to_cartesian, get_node

from mmdata.errors import DataError
from mmdata.io.meshes.parsing.colors import scale_to_uint8
from mmdata.io.meshes.parsing.dtypes import narrow
from mmdata.mesh.interop.scenes import join_fields, quaternion_matrices
from mmdata.mesh.splitting.ragged import Array, Fields

_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_COLORS = ("colorRed", "colorGreen", "colorBlue")
_NORMALS = ("nor:normalX", "nor:normalY", "nor:normalZ")
_NUMBERS = libe57.IntegerNode | libe57.ScaledIntegerNode | libe57.FloatNode


def measure(file: str) -> int:
    try:
        with E57(file) as e57:
            scans = map(e57.get_header, range(e57.scan_count))
            return sum(8 * scan.point_count * len(scan.point_fields) for scan in scans)
    except libe57.E57Exception as error:
        raise DataError(f"is damaged, or is not an E57 file: {str(error).strip().splitlines()[0]}") from None


def read(file: str) -> dict[str, Any]:
    losses: list[str] = []
    with E57(file) as e57:
        headers = map(e57.get_header, range(e57.scan_count))
        scans = {n: _read_scan(e57, scan, losses) for n, scan in enumerate(headers) if scan.point_count}
    if not scans:
        raise DataError("holds no vertices")
    counts = [len(scan["points"]) for scan in scans.values()]
    fields = join_fields(list(scans.values()), counts, losses.append)
    if len(scans) > 1:
        fields["scan"] = np.repeat(np.array(list(scans), np.int32), counts)
    return {"points": fields.pop("points"), "fields": fields, "losses": losses}


def _read_scan(e57: E57, scan: ScanHeader, losses: list[str]) -> Fields:
    """Return a scan's fields, and as "points" its coordinates in the file's frame, or NaN if invalid."""
    prototype = libe57.StructureNode(scan.points.prototype())
    kinds = {name: get_node(prototype, name) for name in scan.point_fields}
    if others := [name for name, kind in kinds.items() if not isinstance(kind, _NUMBERS)]:
        losses.append(f"left out the fields {others}, which are not numbers")
    fields = _read_columns(e57, scan, [name for name in kinds if name not in others])
    if (points := _take(fields, _CARTESIAN)) is not None:
        invalid = fields.pop("cartesianInvalidState", 0)
    elif (spherical := _take(fields, _SPHERICAL)) is not None:
        points, invalid = convert_spherical_to_cartesian(spherical), fields.pop("sphericalInvalidState", 0)
    else:
        raise DataError(f"has a scan without coordinates: its fields are {list(kinds)}")
    rotation, translation = _pose(scan)
    grouped = {"points": np.where(np.reshape(invalid, (-1, 1)), np.nan, points @ rotation.T + translation)}
    if (colors := _take(fields, _COLORS)) is not None:
        low, high = np.transpose([_color_range(scan, name, kinds[name]) for name in _COLORS])
        grouped["colors"] = scale_to_uint8((colors - low) / np.where(high > low, high - low, 255), 1)
    if (normals := _take(fields, _NORMALS)) is not None:
        grouped["normals"] = (normals @ rotation.T).astype(np.float32)
    for name, values in fields.items():
        grouped[name] = (
            values.astype(np.int64) if isinstance(kinds[name], libe57.IntegerNode) else narrow(values)
        )
    return grouped


def _read_columns(e57: E57, scan: ScanHeader, names: list[str]) -> Fields:
    columns, buffers = {name: np.empty(scan.point_count) for name in names}, libe57.VectorSourceDestBuffer()
    for name, column in columns.items():
        buffers.append(libe57.SourceDestBuffer(e57.image_file, name, column, len(column), True, True))
    reader = scan.points.reader(buffers)
    n_read = reader.read()
    reader.close()
    if n_read != scan.point_count:
        raise DataError(f"has a scan that declares {scan.point_count} points, but holds {n_read}")
    return columns


def _take(fields: Fields, names: tuple[str, ...]) -> Array | None:
    return np.column_stack([fields.pop(name) for name in names]) if fields.keys() >= set(names) else None


def _pose(scan: ScanHeader) -> tuple[Array, Array]:
    """Read the pose by its members' names. pye57 goes by their order, which writers are free to choose."""
    quaternion = [_number(scan, f"pose/rotation/{name}", 0) for name in "xyzw"]
    translation = [_number(scan, f"pose/translation/{name}", 0) for name in "xyz"]
    return quaternion_matrices(np.array([quaternion]))[0], np.array(translation)


def _color_range(scan: ScanHeader, name: str, kind: Any) -> list[float]:
    if isinstance(kind, libe57.ScaledIntegerNode):
        low, high = kind.scaledMinimum(), kind.scaledMaximum()
    else:
        low, high = kind.minimum(), kind.maximum()
    if high - low > 2**32:  # A float that declares no range.
        low, high = 0, 1
    return [
        _number(scan, f"colorLimits/{name}Minimum", low),
        _number(scan, f"colorLimits/{name}Maximum", high),
    ]


def _number(scan: ScanHeader, path: str, default: float) -> float:
    if not scan.node.isDefined(path):
        return default
    node = get_node(scan.node, path)
    return float(node.scaledValue() if isinstance(node, libe57.ScaledIntegerNode) else node.value())

"""STEP and IGES files. OpenCASCADE triangulates their surfaces in a child process, and hands back glTF."""

import numpy as np

from mmdata.errors import DataError
from mmdata.extras import require_extra
from mmdata.io.compression import MAX_EXPANDED_BYTES
from mmdata.io.meshes.gltf.reader import read_gltf
from mmdata.io.meshes.parsing.dtypes import narrow
from mmdata.io.meshes.parsing.geometry import Geometry
from mmdata.io.meshes.parsing.isolation import run_isolated
from mmdata.io.meshes.source import Source, scratch_folder
from mmdata.mesh.splitting.ragged import Ragged

_READER = "mmdata.io.meshes.cad.brep_child:triangulate"
_TOLERANCE_MM = 0.01
_GROWTH = 256
# How AP214 and AP203 say that a part is in another file.
_EXTERNAL_PART = (b"EXTERNAL_IDENTIFICATION_ASSIGNMENT", b"'external definition'")


def is_step(data: bytes) -> bool:
    return b"ISO-10303-21;" in data[:256]


def is_iges(data: bytes) -> bool:
    """Whether the first line is number 1 of the start section, or of the global one."""
    return data[72:73] in (b"S", b"G") and data[73:80].lstrip(b" 0") == b"1"


def read_step(source: Source) -> Geometry:
    require_extra("cad", "cascadio")
    if not is_step(source.data):
        raise DataError("is not a STEP file: it does not start with 'ISO-10303-21;'")
    if b"END-ISO-10303-21" not in source.data:
        raise DataError("does not end with 'END-ISO-10303-21;'; the file may be cut off")
    if b"DOCUMENT_FILE" in source.data and any(mark in source.data for mark in _EXTERNAL_PART):
        source.warn("left out the other files that it refers to; export an assembly as one file")
    geometry = _triangulate(source, "step")
    # OpenCASCADE says nothing of a face that it fails to triangulate.
    if b"CLOSED_SHELL" in source.data and b"OPEN_SHELL" not in source.data and _has_holes(geometry):
        source.warn("lacks a face or has a gap: its solids are closed, but their triangles are not")
    return geometry


def read_iges(source: Source) -> Geometry:
    require_extra("cad", "cascadio")
    if source.data.rstrip(b" \r\n\0\x1a")[-8:-7] != b"T":
        raise DataError("does not end with IGES's terminate section; the file may be cut off")
    geometry = _triangulate(source, "iges")
    # cascadio gives STEP in metres, but IGES in millimetres.
    geometry.points = narrow(geometry.points.astype(np.float64) / 1000)
    return geometry


def _triangulate(source: Source, file_type: str) -> Geometry:
    # The number of triangles follows the tolerance, and not the size of the file.
    n_bytes = len(source.data) + int(min(MAX_EXPANDED_BYTES.read(), 1 << 40)) // _GROWTH
    tolerance = source.options.tolerance or _TOLERANCE_MM
    with scratch_folder() as folder:
        (file := folder / "model").write_bytes(source.data.removeprefix(b"\xef\xbb\xbf"))
        try:
            result = run_isolated(_READER, file, n_bytes, _GROWTH, file_type=file_type, tolerance=tolerance)
        except DataError as error:
            raise DataError(
                f"{error.reason}. If the file is sound, give a tolerance= above {tolerance}"
            ) from None
    if result["complaint"]:
        source.warn(f"may lack surfaces, as OpenCASCADE reports: {result['complaint']}")
    if b'"POSITION"' not in (glb := result["glb"].tobytes()):
        raise DataError("; ".join(["holds no surfaces that OpenCASCADE can read", *source.losses]))
    geometry = _without_unused_points(read_gltf(Source(glb, losses=source.losses)))
    geometry.global_data["meters_per_unit"] = 1.0
    return geometry


def _without_unused_points(geometry: Geometry) -> Geometry:
    """Drop the points of axes and construction curves, which would make the part seem larger."""
    if geometry.faces is not None:
        used, corners = np.unique(geometry.faces.values, return_inverse=True)
        geometry.points, geometry.faces = geometry.points[used], Ragged(corners, geometry.faces.sizes)
        geometry.point_data = {name: values[used] for name, values in geometry.point_data.items()}
    return geometry


def _has_holes(geometry: Geometry) -> bool:
    """Whether some edge borders an odd number of triangles, once the faces' equal points are joined."""
    if geometry.faces is None or geometry.faces.width != 3:
        return False
    joined = np.unique(geometry.points, axis=0, return_inverse=True)[1].reshape(-1)
    starts = joined[geometry.faces.values].reshape(-1, 3)
    ends = np.roll(starts, 1, axis=1)
    edges = np.minimum(starts, ends) * len(joined) + np.maximum(starts, ends)
    return bool((np.unique(edges[starts != ends], return_counts=True)[1] % 2).any())

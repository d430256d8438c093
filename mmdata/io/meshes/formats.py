"""The table of formats. To add one, write its reader and give it a row."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from mmdata.errors import DataError, suggest
from mmdata.io.meshes import numpy_files, off, stl, xyz
from mmdata.io.meshes.geometry import Geometry
from mmdata.io.meshes.gltf.reader import read_gltf
from mmdata.io.meshes.gmsh.reader import read_gmsh
from mmdata.io.meshes.obj.reader import read_obj
from mmdata.io.meshes.ply.reader import read_ply
from mmdata.io.meshes.source import Source
from mmdata.io.meshes.text import decode
from mmdata.io.meshes.vtk.reader import is_vtk, read_vtk


@dataclass(frozen=True)
class Format:
    read: Callable[[Source], Geometry]
    recognises: Callable[[bytes], bool]


def _text_matches(pattern: str | re.Pattern[str]) -> Callable[[bytes], bool]:
    return lambda data: re.match(pattern, decode(data[:65536])) is not None


# By extension. Content is tried in this order, so the formats with the surest marks come first.
FORMATS = {
    "glb": Format(read_gltf, lambda data: data.startswith(b"glTF")),
    "npy": Format(numpy_files.read_npy, lambda data: data.startswith(b"\x93NUMPY")),
    "npz": Format(numpy_files.read_npz, lambda data: data.startswith(b"PK\3\4") and b".npy" in data[:512]),
    **dict.fromkeys(("vtk", "vtp", "vtu", "vts", "vtr", "vti"), Format(read_vtk, is_vtk)),
    "msh": Format(read_gmsh, _text_matches(r"\s*+\$(?:MeshFormat|Comments)")),
    "ply": Format(read_ply, _text_matches(r"(?i)\s*+ply[ \t]*\n")),
    "stl": Format(stl.read_stl, stl.is_stl),
    "off": Format(off.read_off, _text_matches(off.KEYWORD)),
    "gltf": Format(read_gltf, _text_matches(r'\s*+\{\s*"')),
    "obj": Format(read_obj, _text_matches(r"(?:.*+\n)*?[ \t]*v[ \t]+[-+.0-9]")),
    # Bare numbers could be many things, so only the extension says that they are points.
    "xyz": Format(xyz.read_xyz, lambda data: False),
}


def format_named(file_type: str) -> Format:
    name = file_type.lower().removeprefix(".")
    if name not in FORMATS:
        raise DataError(f"unknown mesh format {name!r}. {suggest(name, FORMATS)}")
    return FORMATS[name]


def recognise(data: bytes) -> str | None:
    """Return the name of the format that the content looks like, or None."""
    return next((name for name, format in FORMATS.items() if format.recognises(data)), None)

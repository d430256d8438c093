"""The table of formats. To add one, write its reader and give it a row."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePath

from mmdata.errors import DataError, suggest
from mmdata.io.compression import without_compression
from mmdata.io.meshes import off, refused, stl, xyz
from mmdata.io.meshes.arrays import hdf5, numpy_files
from mmdata.io.meshes.cad import brep, collada, three_mf
from mmdata.io.meshes.decks.reader import is_abaqus, is_nastran, read_abaqus, read_nastran
from mmdata.io.meshes.gltf.reader import read_gltf
from mmdata.io.meshes.gmsh.reader import read_gmsh
from mmdata.io.meshes.obj.reader import read_obj
from mmdata.io.meshes.parsing.geometry import Geometry
from mmdata.io.meshes.parsing.text import decode
from mmdata.io.meshes.ply.reader import read_ply
from mmdata.io.meshes.scans.reader import read_e57, read_las, read_pcd
from mmdata.io.meshes.source import Source
from mmdata.io.meshes.vtk import solver_files
from mmdata.io.meshes.vtk.reader import is_vtk, read_vtk, read_vtkhdf
from mmdata.mesh.domain import AnyMesh


@dataclass(frozen=True)
class Format:
    """How a format is read.

    Attributes:
        recognises: Whether a file's content is of this format.
        options: The names of the `ReadOptions` that it takes. Any other is an error.
        may_be_empty: Whether the file may only mark the folder that holds the data.
    """

    read: Callable[[Source], Geometry | AnyMesh]
    recognises: Callable[[bytes], bool] = lambda data: False
    options: tuple[str, ...] = ()
    may_be_empty: bool = False


def _text_matches(pattern: str | re.Pattern[str]) -> Callable[[bytes], bool]:
    return lambda data: re.match(pattern, decode(data[:65536])) is not None


def _read_dat(source: Source) -> Geometry | AnyMesh:
    """Nastran and Tecplot share this extension."""
    return read_nastran(source) if is_nastran(source.data) else solver_files.read_tecplot(source)


def _read_hdf(source: Source) -> AnyMesh:
    """VTKHDF files and plain arrays share these extensions."""
    if not hdf5.is_vtkhdf(source):
        return hdf5.read_hdf5(source)
    source.options.check_taken(_TIME, "a VTKHDF file")
    return read_vtkhdf(source)


def _is_msh(data: bytes) -> bool:
    return _text_matches(r"\s*+\$(?:MeshFormat|Comments)")(data) or refused.FLUENT.recognises(data)


def _refusal(format: refused.RefusedFormat) -> Format:
    return Format(format.read, format.recognises)


_TIME = ("time",)
_NETCDF = (b"CDF\1", b"CDF\2", b"CDF\5")

# By extension. Content is tried in this order, so the formats with the surest marks come first.
FORMATS = {
    "glb": Format(read_gltf, lambda data: data.startswith(b"glTF")),
    "npy": Format(numpy_files.read_npy, lambda data: data.startswith(b"\x93NUMPY"), ("index",)),
    "npz": Format(
        numpy_files.read_npz,
        lambda data: data.startswith(b"PK\3\4") and b".npy" in data[:512],
        ("index", "key"),
    ),
    **dict.fromkeys(("h5", "hdf", "hdf5"), Format(_read_hdf, hdf5.is_hdf5, ("index", "key", "time"))),
    **dict.fromkeys(("las", "laz"), Format(read_las, lambda data: data.startswith(b"LASF"))),
    "e57": Format(read_e57, lambda data: data.startswith(b"ASTM-E57")),
    "3mf": Format(three_mf.read_3mf, three_mf.is_3mf),
    **dict.fromkeys(("step", "stp"), Format(brep.read_step, brep.is_step, ("tolerance",))),
    **dict.fromkeys(("dae", "zae"), Format(collada.read_collada, collada.is_collada)),
    "pcd": Format(read_pcd, _text_matches(r"\s*+(?:#.*+\s*+)*+(?:VERSION .*+\s*+)?FIELDS ")),
    **dict.fromkeys(("vtk", "vtp", "vtu", "vts", "vtr", "vti"), Format(read_vtk, is_vtk)),
    "msh": Format(refused.FLUENT.guard(read_gmsh), _is_msh, _TIME),
    **dict.fromkeys(
        ("vtm", "pvtu", "pvtp", "pvts", "pvtr", "pvti"), Format(solver_files.read_pieces, is_vtk)
    ),
    "pvd": Format(solver_files.read_series, is_vtk, _TIME),
    "vtkhdf": Format(read_vtkhdf, options=_TIME),
    "foam": Format(solver_files.read_openfoam, options=_TIME, may_be_empty=True),
    "cgns": Format(solver_files.read_cgns, lambda data: data[4:16] == b"ADF Database", _TIME),
    **dict.fromkeys(
        ("exo", "e", "ex2", "exii"), Format(solver_files.read_exodus, lambda data: data[:4] in _NETCDF, _TIME)
    ),
    **dict.fromkeys(("case", "encas"), Format(solver_files.read_ensight, options=_TIME)),
    **dict.fromkeys(("cas.h5", "dat.h5"), Format(solver_files.read_fluent)),
    **dict.fromkeys(
        ("xdmf", "xmf"), Format(solver_files.read_xdmf, lambda data: b"<Xdmf" in data[:512], _TIME)
    ),
    "fbx": _refusal(refused.FBX),
    **dict.fromkeys(("usd", "usda", "usdc", "usdz"), _refusal(refused.USD)),
    **dict.fromkeys(("cas", "msh.h5"), _refusal(refused.FLUENT)),
    **dict.fromkeys(("p3d", "p2d", "plot3d", "x", "q"), Format(refused.PLOT3D.read)),
    "ply": Format(read_ply, _text_matches(r"(?i)\s*+ply[ \t]*\n")),
    "stl": Format(stl.read_stl, stl.is_stl),
    "off": Format(off.read_off, _text_matches(off.KEYWORD)),
    "gltf": Format(read_gltf, _text_matches(r'\s*+\{\s*"')),
    "obj": Format(read_obj, _text_matches(r"(?:.*+\n)*?[ \t]*v[ \t]+[-+.0-9]")),
    **dict.fromkeys(
        ("tec", "plt", "szplt"), Format(solver_files.read_tecplot, solver_files.is_tecplot, _TIME)
    ),
    **dict.fromkeys(("iges", "igs"), Format(brep.read_iges, brep.is_iges, ("tolerance",))),
    "inp": Format(read_abaqus, is_abaqus),
    **dict.fromkeys(("bdf", "nas", "fem"), Format(read_nastran, is_nastran)),
    "dat": Format(_read_dat, lambda data: is_nastran(data) or solver_files.is_tecplot(data), _TIME),
    # Bare numbers could be many things, so only the extension says that they are points.
    "xyz": Format(refused.PLOT3D.guard(xyz.read_xyz)),
}


def extension_of(name: str) -> str:
    """Return a name's extension as `FORMATS` would hold it: "obj" of "a.OBJ.gz", "cas.h5" of "a.cas.h5"."""
    path = PurePath(without_compression(name).lower())
    both = (PurePath(path.stem).suffix + path.suffix)[1:]
    return both if both in FORMATS else path.suffix[1:]


def format_named(file_type: str) -> Format:
    name = without_compression(file_type).lower().removeprefix(".")
    if name not in FORMATS:
        raise DataError(f"unknown mesh format {name!r}. {suggest(name, FORMATS)}")
    return FORMATS[name]


def recognise(data: bytes) -> str | None:
    """Return the name of the format that the content looks like, or None."""
    return next((name for name, format in FORMATS.items() if format.recognises(data)), None)

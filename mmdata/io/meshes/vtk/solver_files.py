"""The files of solvers, and VTK's files of several pieces. VTK reads them where they lie."""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mmdata.errors import DataError
from mmdata.extras import require_extra
from mmdata.io.lookups import is_in
from mmdata.io.meshes.parsing.isolation import run_isolated
from mmdata.io.meshes.parsing.text import decode
from mmdata.io.meshes.parsing.times import choose_time
from mmdata.io.meshes.source import Source, UnsupportedFormatError, scratch_folder
from mmdata.io.meshes.vtk import companions
from mmdata.io.meshes.vtk.foam_cases import plan_reading
from mmdata.io.meshes.vtk.meshes import from_blocks
from mmdata.mesh.domain import AnyMesh

_PACKAGE = "mmdata.io.meshes.vtk"
# A byte of a regular grid's field becomes a point and a cell, and zlib packs 1,000 bytes into one.
GROWTH, COMPRESSED_GROWTH = 256, 4096


def read_solver_file(
    source: Source, solver: str, files_of: Callable[[Path], Iterable[Path]], growth: int = COMPRESSED_GROWTH
) -> AnyMesh:
    """Read with the module `solver` of the package `solvers`. `files_of` lists what that will open."""
    require_extra("vtk")
    with source.on_disk() as file:
        return from_blocks(_run(solver, file, files_of(file), growth, time=source.options.time), source)


def read_cgns(source: Source) -> AnyMesh:
    require_extra("vtk", "vtkmodules", "h5py")
    return read_solver_file(source, "cgns", companions.linked_files)


def read_exodus(source: Source) -> AnyMesh:
    require_extra("vtk")
    with source.on_disk(alone=True) as file:
        return from_blocks(_run("exodus", file, [file], COMPRESSED_GROWTH, time=source.options.time), source)


def read_ensight(source: Source) -> AnyMesh:
    return read_solver_file(source, "ensight", companions.ensight_files, GROWTH)


def read_xdmf(source: Source) -> AnyMesh:
    return read_solver_file(source, "xdmf", companions.xdmf_files)


def read_openfoam(source: Source) -> AnyMesh:
    with source.on_disk() as file:
        return read_foam_case(file.parent, source)


def read_foam_case(case: Path, source: Source) -> AnyMesh:
    """Read a case's folder. `source` holds the options, and takes the warnings."""
    require_extra("vtk")
    time, is_decomposed, files = plan_reading(case, source.options.time)
    # VTK takes the folder from the name of this file, and does not open it.
    tree = _run("openfoam", case / "case.foam", files, GROWTH, time=time, is_decomposed=is_decomposed)
    return from_blocks(tree, source)


def read_fluent(source: Source) -> AnyMesh:
    """Read a case and the results of the same name, given either."""
    require_extra("vtk", "vtkmodules", "h5py")
    with source.on_disk() as file:
        if not (named := companions.FLUENT_NAME.fullmatch(file.name)):
            raise DataError("VTK reads a Fluent case only from a file whose name ends in .cas.h5")
        case, results = companions.required(file, f"{named[1]}.cas.h5"), f"{named[1]}.dat.h5"
        if not is_in(file.parent, results):
            source.warn(f"has no fields, because {results!r} is not beside it")
        return from_blocks(_run("fluent", case, [case, file.with_name(results)], COMPRESSED_GROWTH), source)


def is_tecplot(data: bytes) -> bool:
    return bool(re.search(r"(?ims)^\s*VARIABLES\s*=.*^\s*ZONE\b", decode(data[:16384])))


def read_tecplot(source: Source) -> AnyMesh:
    if source.data.startswith((b"#!TDV", b"#!SZPLT")):
        raise UnsupportedFormatError(
            "is a binary Tecplot file, which mmdata does not read; export it as ASCII or CGNS"
        )
    require_extra("vtk")
    with scratch_folder() as folder:
        size = (file := folder / "mesh").write_bytes(decode(source.data).encode())
        tree = run_isolated(f"{_PACKAGE}.solvers.tecplot:read", file, size, GROWTH, time=source.options.time)
    return from_blocks(tree, source)


def read_pieces(source: Source) -> AnyMesh:
    """Read a multi-block or parallel XML file."""
    require_extra("vtk")
    with source.on_disk() as file:
        return from_blocks(_read_members(file, [([], file)]), source)


def read_series(source: Source) -> AnyMesh:
    """Read one time of a ParaView collection, which lists files with their times and parts."""
    require_extra("vtk")
    with source.on_disk() as file:
        entries = [
            (_time_of(each.attrib), each.attrib) for each in companions.parse_xml(file).iter("DataSet")
        ]
        time = choose_time([own for own, _ in entries if own is not None], source.options.time)
        # A restarted run lists a file again.
        chosen = {entry.get("file", ""): entry for own, entry in entries if own in (None, time)}
        members = []
        for name, entry in chosen.items():
            part = entry.get("name") or entry.get("group") or f"part {entry.get('part', 0)}"
            members.append(([part] if len(chosen) > 1 else [], companions.required(file, name)))
        tree = _read_members(file, members)
    if time is not None:
        for block in tree["blocks"]:
            block["global_data"].pop("TimeValue", None)
        tree["global_data"]["TimeValue"] = np.array([time])
    return from_blocks(tree, source)


def _time_of(entry: dict[str, str]) -> float | None:
    if not (text := entry.get("timestep")):
        return None
    with suppress(ValueError):
        if math.isfinite(time := float(text)):
            return time
    raise DataError(f"the timestep {text[:40]!r} is not a number")


def _read_members(file: Path, members: list[tuple[list[str], Path]]) -> Any:
    size = companions.size_of(piece for _, member in members for piece in companions.xml_files(member))
    listed = [(path, str(member.absolute())) for path, member in members]
    return run_isolated(f"{_PACKAGE}.child:read_collection", file, size, COMPRESSED_GROWTH, members=listed)


def _run(solver: str, file: Path, files: Iterable[Path], growth: int, **arguments: Any) -> Any:
    size = companions.size_of(files)
    return run_isolated(f"{_PACKAGE}.solvers.{solver}:read", file, size, growth, **arguments)

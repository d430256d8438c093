"""Choose which time of an OpenFOAM case to read, and whether from its processor folders."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from mmdata.errors import DataError
from mmdata.io.meshes.parsing.times import choose_time
from mmdata.io.meshes.vtk.companions import list_folder

_TIME = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?")


class Reading(NamedTuple):
    time: float | None
    is_decomposed: bool
    files: list[Path]


def is_foam_case(folder: Path) -> bool:
    return any(_has_mesh(root) for root in (folder, folder / "processor0"))


def plan_reading(case: Path, wanted: float | None) -> Reading:
    names = list_folder(case)
    processors = [case / name for name in names if re.fullmatch(r"processor\d+", name)]
    collated = [case / name for name in names if re.fullmatch(r"processors[\d_-]*", name)]
    whole = _written_times(case) if _has_mesh(case) else None
    split = _written_times(processors[0]) if processors and _has_mesh(processors[0]) else None
    unread = _written_times(collated[0]) if collated else []
    if whole is None and split is None and not collated:
        list_folder(case / "constant")
        raise DataError("needs the folder constant/polyMesh of its OpenFOAM case, which is not there")
    time = choose_time([*(whole or ()), *(split or ()), *unread], wanted)
    has_whole, has_split = (times is not None and (time is None or time in times) for times in (whole, split))
    if not (has_whole or has_split):
        raise DataError("is decomposed in the collated format, which VTK does not read; run reconstructPar")
    # Before a run has results, only the processors have a mesh that was refined in parallel.
    is_decomposed = has_split and not (has_whole and time)
    if is_decomposed and (gaps := {f"processor{i}" for i in range(len(processors))} - set(names)):
        raise DataError(f"lacks the folder {min(gaps)}")
    roots = processors if is_decomposed else [case]
    if time is not None and (late := [root.name for root in roots if time not in _times(root)]):
        raise DataError(f"{late[0]} lacks the time {time:g}; the run may be unfinished, so choose time=")
    return Reading(time, is_decomposed, [file for root in roots for file in _inputs(root, time)])


def _has_mesh(root: Path) -> bool:
    return (root / "constant/polyMesh").is_dir() or any(root.glob("constant/*/polyMesh"))


def _times(root: Path) -> dict[float, Path]:
    folders = (root / name for name in list_folder(root) if _TIME.fullmatch(name))
    return {float(folder.name): folder for folder in folders if folder.is_dir()}


def _written_times(root: Path) -> list[float]:
    """List the times that have fields or a mesh. The folder "uniform" holds neither."""
    return [time for time, folder in _times(root).items() if set(list_folder(folder)) - {"uniform"}]


def _inputs(root: Path, time: float | None) -> list[Path]:
    """List the files of one time, and of the mesh, which may have moved at any time before."""
    times = _times(root)
    folders = [root / "constant", *([] if time is None else [times[time]])]
    for pattern in ("polyMesh", "*/polyMesh"):
        folders += [found for own, each in times.items() if own < (time or 0) for found in each.glob(pattern)]
    files: list[Path] = []
    for top in folders:
        list_folder(top)
        for folder, _, names in os.walk(top, followlinks=True):
            list_folder(Path(folder))
            files += (Path(folder, name) for name in names)
    return files

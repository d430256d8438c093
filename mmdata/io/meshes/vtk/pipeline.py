"""Run one of VTK's readers, hear its complaints, and take its arrays. This runs in a child process."""

import re
from pathlib import Path
from typing import Any

import numpy as np

# These two are for `to_arrays`: what is loaded here is loaded once, and not again for each file.
import vtkmodules.util.numpy_support
import vtkmodules.vtkFiltersCore  # noqa: F401
from vtkmodules.vtkCommonCore import vtkOutputWindow, vtkStringOutputWindow
from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline

from mmdata.errors import DataError
from mmdata.io.meshes.parsing.times import choose_time
from mmdata.mesh.interop.vtk_arrays import to_arrays, to_blocks, to_text

_MESSAGE = re.compile(r"(ERROR|Warning): In .*, line \d+\n(?:\w+ \(\w+\): )?\s*(.*)")
_MAX_BARE_GRID = 1 << 20
_MAX_WARNINGS = 10


class Log:
    """VTK's errors and warnings from now on."""

    def __init__(self) -> None:
        self._window, self._n_taken = vtkStringOutputWindow(), 0
        vtkOutputWindow.SetInstance(self._window)

    def take_texts(self) -> list[str]:
        return [text for _, text in self._take()]

    def take_warnings(self, file: str) -> list[str]:
        """Raise the first error, if there is one."""
        messages = [(kind, text.replace(f"{Path(file).parent}/", "")[:300]) for kind, text in self._take()]
        if error := next((text for kind, text in messages if kind == "ERROR"), None):
            raise DataError(f"is damaged, or not in a form that VTK reads. VTK says: {error}")
        return list(dict.fromkeys(text for _, text in messages))

    def _take(self) -> list[tuple[str, str]]:
        messages = _MESSAGE.findall(to_text(self._window.GetOutput()))[self._n_taken :]
        self._n_taken += len(messages)
        return messages


def times_of(reader: Any) -> list[float]:
    reader.UpdateInformation()
    return list(reader.GetOutputInformation(0).Get(vtkStreamingDemandDrivenPipeline.TIME_STEPS()) or ())


def read_at(reader: Any, time: float | None, file: str, log: Log, harmless: str = "(?!)") -> dict[str, Any]:
    """Read this time, or else the last. VTK's warnings are losses, unless they match `harmless`."""
    times = times_of(reader)
    warnings = log.take_warnings(file)
    if (time := choose_time(times, time)) is None:
        reader.Update()
    else:
        reader.UpdateTimeStep(time)
    warnings += log.take_warnings(file)
    if (output := reader.GetOutputDataObject(0)) is None:
        raise DataError("holds no mesh or grid")
    tree = to_tree(output)
    losses = [text for text in warnings + log.take_warnings(file) if not re.search(harmless, text)]
    tree["losses"] += [f"VTK says: {text}" for text in losses[:_MAX_WARNINGS]]
    if len(losses) > _MAX_WARNINGS:
        tree["losses"].append(f"VTK gave {len(losses) - _MAX_WARNINGS} more warnings")
    if time is not None:
        tree["global_data"]["TimeValue"] = np.array([time])
    return tree


def to_tree(output: Any) -> dict[str, Any]:
    return to_blocks(output, lambda dataset: checked_arrays(dataset, 0))


def drop_globals(tree: dict[str, Any], *names: str) -> None:
    """Remove what a reader notes about itself or the file's history."""
    for part in (tree, *tree["blocks"]):
        part["global_data"] = {name: v for name, v in part["global_data"].items() if name not in names}


def checked_arrays(dataset: Any, file_size: int) -> dict[str, Any]:
    """Refuse a huge grid without fields: a few bytes can declare one of any size."""
    n_points = dataset.GetNumberOfPoints()
    if not (dataset.IsA("vtkPointSet") or has_fields(dataset)) and n_points > _MAX_BARE_GRID + file_size:
        raise DataError(f"declares a grid of {n_points} points, but holds no data for them")
    return to_arrays(dataset)


def has_fields(dataset: Any) -> bool:
    return bool(dataset.GetPointData().GetNumberOfArrays() or dataset.GetCellData().GetNumberOfArrays())

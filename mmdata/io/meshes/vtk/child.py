"""VTK's own readers, made strict. This runs in a child process."""

import re
from pathlib import Path
from typing import Any

# These two are for `to_arrays`: what is loaded here is loaded once, and not again for each file.
import vtkmodules.util.numpy_support
import vtkmodules.vtkFiltersCore  # noqa: F401
from vtkmodules import vtkIOLegacy, vtkIOXML
from vtkmodules.vtkCommonCore import vtkOutputWindow, vtkStringOutputWindow

from mmdata.errors import DataError
from mmdata.mesh.interop.vtk_arrays import to_arrays, to_text

_MESSAGE = re.compile(r"(?:ERROR|Warning): In .*, line \d+\n(?:\w+ \(\w+\): )?(.*)")
# VTK reports some lost data as a mere warning, so only warnings that are known to lose none pass.
_HARMLESS = re.compile("locate key|with older reader version|higher than this reader supports")
# These also come from a file that is cut in its header, so they pass only where fields follow.
_DEFAULT_USED = re.compile("Not all meta data|No origin|No spacing")
_END_MARK = "end_of_the_mesh_file"
_AT_END = re.compile(rf"(?:keyword|attribute type): {_END_MARK}\b")
_LEGACY_ATTRIBUTES = ("Scalars", "Vectors", "Normals", "Tensors", "ColorScalars", "TCoords", "Fields")
_MAX_BARE_GRID = 1 << 20


def read_arrays(file: str) -> dict[str, Any]:
    log = vtkStringOutputWindow()
    vtkOutputWindow.SetInstance(log)
    with Path(file).open("rb") as stream:
        is_xml = stream.read(1) == b"<"
    reader = _read_xml(file, log) if is_xml else _read_legacy(file, log)
    if (dataset := reader.GetOutput()) is None:
        raise DataError("holds no mesh or grid")
    _check_is_backed_by_data(dataset, Path(file).stat().st_size)
    n_seen = len(_messages(log))
    arrays = to_arrays(dataset)
    _raise_first_fault(_messages(log)[n_seen:], file)
    return arrays


def _read_xml(file: str, log: Any) -> Any:
    tester = vtkIOXML.vtkXMLFileReadTester()
    tester.SetFileName(file)
    if not tester.TestReadFile():
        raise DataError("is damaged: it does not start as well-formed XML")
    reader = getattr(vtkIOXML, f"vtkXML{tester.GetFileDataType()}Reader")()
    reader.SetFileName(file)
    reader.Update()
    _raise_first_fault(_messages(log), file)
    return reader


def _read_legacy(file: str, log: Any) -> Any:
    """Read a legacy file. VTK may stop silently, so we append a word and expect its complaint about that."""
    with Path(file).open("a") as stream:
        stream.write(f"{_END_MARK}\n")  # A line end before it could stand in for a lost byte of a number.
    reader = vtkIOLegacy.vtkDataSetReader()
    for attribute in _LEGACY_ATTRIBUTES:
        getattr(reader, f"ReadAll{attribute}On")()
    reader.SetFileName(file)
    reader.Update()
    messages = _messages(log)
    if reader.GetOutput() is not None and _has_fields(reader.GetOutput()):
        messages = [message for message in messages if not _DEFAULT_USED.search(message)]
    _raise_first_fault([message for message in messages if not _AT_END.search(message)], file)
    if not any(map(_AT_END.search, messages)):
        raise DataError("is cut off or damaged: VTK stopped before its end")
    return reader


def _messages(log: Any) -> list[str]:
    return _MESSAGE.findall(to_text(log.GetOutput()))


def _raise_first_fault(messages: list[str], file: str) -> None:
    for message in messages:
        if not _HARMLESS.search(message):
            said = message.replace(file, "").replace(_END_MARK, "<end of file>").strip()
            raise DataError(f"is cut off or damaged. VTK says: {said[:200]}")


def _has_fields(dataset: Any) -> bool:
    return bool(dataset.GetPointData().GetNumberOfArrays() or dataset.GetCellData().GetNumberOfArrays())


def _check_is_backed_by_data(dataset: Any, file_size: int) -> None:
    """Refuse a huge grid without fields: a few bytes can declare one of any size."""
    n_points = dataset.GetNumberOfPoints()
    if not (dataset.IsA("vtkPointSet") or _has_fields(dataset)) and n_points > _MAX_BARE_GRID + file_size:
        raise DataError(f"declares a grid of {n_points} points, but holds no data for them")

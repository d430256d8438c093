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
from mmdata.mesh.splitting.vtk_arrays import to_arrays

_MESSAGE = re.compile(r"(?:ERROR|Warning): In .*, line \d+\n(?:\w+ \(\w+\): )?(.*)")
# VTK reports some lost data as a mere warning, so only warnings that are known to lose none pass.
_HARMLESS = re.compile("locate key|with older reader version|higher than this reader supports|Not all meta")
_LEGACY_ATTRIBUTES = ("Scalars", "Vectors", "Normals", "Tensors", "ColorScalars", "TCoords", "Fields")
_MAX_BARE_GRID = 1 << 20


def read_arrays(file: str) -> dict[str, Any]:
    log = vtkStringOutputWindow()
    vtkOutputWindow.SetInstance(log)
    reader = _make_reader(file)
    reader.SetFileName(file)
    reader.Update()
    _raise_logged_fault(log, file)
    if (dataset := reader.GetOutput()) is None:
        raise DataError("holds no mesh or grid")
    _check_is_backed_by_data(dataset, Path(file).stat().st_size)
    arrays = to_arrays(dataset)
    _raise_logged_fault(log, file)
    return arrays


def _make_reader(file: str) -> Any:
    with Path(file).open("rb") as stream:
        is_xml = stream.read(1) == b"<"
    if is_xml:
        tester = vtkIOXML.vtkXMLFileReadTester()
        tester.SetFileName(file)
        if not tester.TestReadFile():
            raise DataError("is damaged: it does not start as well-formed XML")
        return getattr(vtkIOXML, f"vtkXML{tester.GetFileDataType()}Reader")()
    reader = vtkIOLegacy.vtkDataSetReader()
    for attribute in _LEGACY_ATTRIBUTES:
        getattr(reader, f"ReadAll{attribute}On")()
    return reader


def _raise_logged_fault(log: Any, file: str) -> None:
    text = log.GetOutput()
    for message in _MESSAGE.findall(text if isinstance(text, str) else text.decode("latin-1")):
        if not _HARMLESS.search(message):
            raise DataError(f"is cut off or damaged. VTK says: {message.replace(file, '').strip()[:200]}")


def _check_is_backed_by_data(dataset: Any, file_size: int) -> None:
    """A few numbers describe a grid of any size, so only its fields show that the size is real."""
    has_fields = dataset.GetPointData().GetNumberOfArrays() or dataset.GetCellData().GetNumberOfArrays()
    n_points = dataset.GetNumberOfPoints()
    if not (dataset.IsA("vtkPointSet") or has_fields) and n_points > _MAX_BARE_GRID + file_size:
        raise DataError(f"declares a grid of {n_points} points, but holds no data for them")

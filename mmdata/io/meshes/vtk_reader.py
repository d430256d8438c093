"""VTK's own readers, made strict. This runs in a child process."""

import re
from pathlib import Path
from typing import Any

from mmdata.errors import DataError
from mmdata.mesh.splitting.vtk_arrays import to_arrays

XML_TYPE = re.compile(rb"""<VTKFile\b[^>]*?\stype\s*=\s*["'](\w+)""")

_MESSAGE = re.compile(r"(?:ERROR|Warning): In .*, line \d+\n(?:\w+ \(\w+\): )?(.*)")
# VTK reports some lost data as a mere warning, so only warnings that are known to lose none pass.
_HARMLESS = re.compile("locate key|with older reader version|higher than this reader supports")
_LEGACY_ATTRIBUTES = ("Scalars", "Vectors", "Normals", "Tensors", "ColorScalars", "TCoords", "Fields")
_MAX_BARE_GRID = 1 << 20


def read_arrays(file: str) -> dict[str, Any]:
    from vtkmodules.vtkCommonCore import vtkOutputWindow, vtkStringOutputWindow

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
    from vtkmodules import vtkIOLegacy, vtkIOXML

    with Path(file).open("rb") as stream:
        start = stream.read(65536)
    if not start.startswith(b"#") and (kind := XML_TYPE.search(start)):
        return getattr(vtkIOXML, f"vtkXML{kind[1].decode()}Reader")()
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
    """Three numbers describe a regular grid of any size, so only its fields show that the size is real."""
    has_fields = dataset.GetPointData().GetNumberOfArrays() or dataset.GetCellData().GetNumberOfArrays()
    n_points = dataset.GetNumberOfPoints()
    if not (dataset.IsA("vtkPointSet") or has_fields) and n_points > _MAX_BARE_GRID + file_size:
        raise DataError(f"declares a grid of {n_points} points, but holds no data for them")

"""Optional dependencies."""

from contextlib import suppress
from importlib.util import find_spec

from mmdata.errors import Code, DataError

_MODULES = {
    "vtk": ("pyvista", "vtkmodules"),
    "gmsh": ("meshio",),
    "train": ("accelerate", "peft"),
    "dask": ("distributed",),
}


def require_extra(extra: str) -> None:
    """Raise a DataError, which can say what row and file needed it, unless the extra is installed."""
    for module in _MODULES[extra]:
        with suppress(ImportError):
            if find_spec(module) is not None:
                continue
        fix = f"run `pip install '.[{extra}]'` in mmdata's folder"
        raise DataError(f"this needs {module}, from the extra {extra!r}: {fix}", code=Code.MISSING_EXTRA)

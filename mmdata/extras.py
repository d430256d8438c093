"""Optional dependencies."""

from importlib.util import find_spec

from mmdata.errors import DataError

_MODULES = {
    "vtk": ("pyvista", "vtkmodules"),
    "gmsh": ("meshio",),
    "train": ("accelerate", "peft"),
    "dask": ("distributed",),
}


def require_extra(extra: str) -> None:
    """Raise a DataError, which can say what row and file needed it, unless the extra is installed."""
    for module in _MODULES[extra]:
        if not _is_installed(module):
            raise DataError(
                f"this needs {module}, from the extra {extra!r}: "
                f"run `pip install '.[{extra}]'` in mmdata's folder"
            )


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ImportError:
        return False

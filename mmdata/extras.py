"""Optional dependencies."""

from contextlib import suppress
from importlib.util import find_spec

from mmdata.errors import Code, DataError

_MODULES = {
    "vtk": ("pyvista", "vtkmodules"),
    "meshio": ("meshio",),
    "cad": ("cascadio", "DracoPy", "collada", "lib3mf"),
    "scans": ("laspy", "lazrs", "pye57", "pypcd4"),
    "arrays": ("h5py", "zarr"),
    "heic": ("pillow_heif",),
    "train": ("accelerate", "peft"),
    "dask": ("distributed",),
}


def require_extra(extra: str, *modules: str) -> None:
    """Raise a DataError, which can say what row and file needed it, unless the extra is installed.

    If only some of its `modules` are needed, name them.
    """
    for module in modules or _MODULES[extra]:
        with suppress(ImportError):
            if find_spec(module) is not None:
                continue
        fix = f"run `pip install '.[{extra}]'` in mmdata's folder, or add the extra to a wheel or git URL"
        raise DataError(f"this needs {module}, from the extra {extra!r}: {fix}", code=Code.MISSING_EXTRA)

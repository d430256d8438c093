"""Convert meshes to and from PyVista."""

from typing import Any

import numpy as np

from mmdata.errors import DataError
from mmdata.extras import require_extra
from mmdata.mesh.interop.arrays import MeshArrays, as_arrays, copy_fields, warn_of_losses
from mmdata.mesh.interop.vtk_arrays import split_arrays, to_arrays
from mmdata.mesh.splitting import shapes
from mmdata.mesh.splitting.ragged import Array
from mmdata.mesh.tensors.mesh_tensors import MeshTensors


def to_pyvista(mesh: MeshTensors) -> Any:
    """Build a `pyvista.UnstructuredGrid` of tetrahedra, or else a `pyvista.PolyData`."""
    require_extra("vtk")
    import pyvista

    points, cells, point_data, cell_data, global_data = as_arrays(mesh)
    n_corners = cells.shape[1]
    counted = np.insert(cells, 0, n_corners, axis=1).reshape(-1)
    dataset: Any
    if not len(cells):
        dataset = pyvista.PolyData(points)
    elif n_corners == 4:
        types = np.full(len(cells), shapes.VTK_TYPES[shapes.TETRAHEDRON][0], np.uint8)
        dataset = pyvista.UnstructuredGrid(counted, types, points)
    else:
        kind: dict[str, Any] = {("verts", "lines", "faces")[n_corners - 1]: counted}
        dataset = pyvista.PolyData(points, **kind)
    for data, fields in ((dataset.point_data, point_data), (dataset.cell_data, cell_data)):
        for name, values in fields.items():
            if len(values):
                data.set_array(_for_vtk(values), name)
    for name, value in global_data.items():
        dataset.field_data[name] = _for_vtk(np.atleast_1d(value))
    return dataset


def from_pyvista(dataset: Any) -> MeshArrays:
    """Read any PyVista or VTK dataset, and split its cells as `read_mesh` does."""
    require_extra("vtk")
    from vtkmodules.vtkCommonDataModel import vtkDataSet

    if not isinstance(dataset, vtkDataSet):
        raise DataError(f"expected a PyVista dataset, not a {type(dataset).__name__}; combine() joins blocks")
    arrays = to_arrays(dataset)
    losses: list[str] = []
    simplices, point_data, cell_data = split_arrays(arrays, losses.append)
    warn_of_losses(losses)
    global_data = copy_fields(arrays["global_data"])
    # PyVista stores flags as bytes, and remembers which they are.
    flags = getattr(dataset, "_association_bitarray_names", {})
    for kind, fields in (("POINT", point_data), ("CELL", cell_data), ("NONE", global_data)):
        fields |= {name: fields[name].astype(bool) for name in flags.get(kind, ()) if name in fields}
    return MeshArrays(arrays["points"].copy(), simplices, copy_fields(point_data), cell_data, global_data)


def _for_vtk(values: Array) -> Array:
    """Convert a field to what VTK holds: rows of numbers or strings, with no half precision."""
    if values.dtype.kind not in "biufU":
        raise DataError(f"PyVista holds real numbers and strings, not a field of type {values.dtype}")
    values = values.astype(np.float32) if values.dtype == np.float16 else values
    return values.reshape(len(values), -1) if values.ndim > 2 else values

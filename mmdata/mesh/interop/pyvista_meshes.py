"""Convert meshes to and from PyVista."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from tensordict import TensorDict

from mmdata.errors import DataError
from mmdata.extras import require_extra
from mmdata.mesh.interop.arrays import MeshArrays, as_arrays, copy_fields, flatten, warn_of_losses
from mmdata.mesh.interop.blocks import BOUNDARIES, INTERIOR, DomainArrays, to_domain
from mmdata.mesh.interop.layout import LAYOUT, layout_note, restore_layout
from mmdata.mesh.interop.vtk_arrays import split_arrays, to_arrays, to_blocks
from mmdata.mesh.splitting import shapes
from mmdata.mesh.splitting.ragged import Array
from mmdata.mesh.tensors.mesh_tensors import MeshTensors
from mmdata.mesh.tensors.named_fields import PLACES


def to_pyvista(mesh: MeshTensors, *, notes_layout: bool = False) -> Any:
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
                _set_array(data, name, values)
    note: dict[str, Any] = {} if mesh.points.shape[1] == 3 else {"dimensions": mesh.points.shape[1]}
    note |= layout_note(point_data, mesh.point_data, "point_data")
    note |= layout_note(cell_data, mesh.cell_data, "cell_data")
    note |= layout_note(global_data, mesh.global_data, "global_data")
    _set_field_data(dataset, global_data, note if notes_layout else {})
    return dataset


def to_multiblock(interior: MeshTensors, boundaries: Mapping[str, MeshTensors], shared: TensorDict) -> Any:
    """Build a `pyvista.MultiBlock` of the block "interior" and the group "boundaries"."""
    require_extra("vtk")
    import pyvista

    patches = {name: to_pyvista(part, notes_layout=True) for name, part in boundaries.items()}
    inner = to_pyvista(interior, notes_layout=True)
    blocks = pyvista.MultiBlock({INTERIOR: inner, BOUNDARIES: pyvista.MultiBlock(patches)})
    global_data = flatten(shared)
    _set_field_data(blocks, global_data, layout_note(global_data, shared, "global_data"))
    return blocks


def from_pyvista(dataset: Any) -> MeshArrays:
    """Read any PyVista or VTK dataset, and split its cells as `read_mesh` does."""
    require_extra("vtk")
    from vtkmodules.vtkCommonDataModel import vtkDataSet

    if not isinstance(dataset, vtkDataSet):
        raise DataError(
            f"expected a PyVista dataset, not a {type(dataset).__name__}; "
            "DomainMesh.from_pyvista takes a MultiBlock"
        )
    arrays = _copied_arrays(dataset)
    losses: list[str] = []
    split = split_arrays(arrays, losses.append)
    warn_of_losses(losses)
    return restore_layout(MeshArrays(arrays["points"], *split, arrays["global_data"]))


def from_multiblock(blocks: Any) -> DomainArrays:
    require_extra("vtk")
    from vtkmodules.vtkCommonDataModel import vtkDataObject

    if not isinstance(blocks, vtkDataObject):
        raise DataError(f"expected a PyVista MultiBlock, not a {type(blocks).__name__}")
    tree = to_blocks(blocks, _copied_arrays)
    losses: list[str] = []
    domain = to_domain(tree | {"global_data": copy_fields(tree["global_data"])}, losses.append)
    warn_of_losses(losses)
    return domain


def _copied_arrays(dataset: Any) -> dict[str, Any]:
    import pyvista

    arrays = to_arrays(dataset)
    for place in PLACES:
        fields = arrays[place] = copy_fields(arrays[place])
        if isinstance(dataset, pyvista.DataSet):
            # PyVista stores flags as bytes, and gives them back as flags.
            given = getattr(dataset, "field_data" if place == "global_data" else place)
            of_bytes = [name for name in fields if fields[name].dtype == np.uint8 and name in given]
            fields |= {name: fields[name].astype(given[name].dtype) for name in of_bytes}
    return arrays | {"points": arrays["points"].copy()}


def _set_field_data(dataset: Any, global_data: dict[str, Any], note: dict[str, Any]) -> None:
    for name, value in (global_data | ({LAYOUT: json.dumps(note)} if note else {})).items():
        _set_array(dataset.field_data, name, np.atleast_1d(value))


def _set_array(data: Any, name: str, values: Array) -> None:
    """Add a field in a form that VTK holds: rows of numbers or strings, with no half precision."""
    from vtkmodules.vtkCommonCore import vtkStringArray

    if values.dtype.kind not in "biufU":
        raise DataError(f"PyVista holds real numbers and strings, not a field of type {values.dtype}")
    values = values.astype(np.float32) if values.dtype == np.float16 else values
    values = values.reshape(len(values), -1) if values.ndim > 2 else values
    if values.dtype.kind != "U":
        data.set_array(values, name)
        return
    # PyVista takes only ASCII, though VTK holds any text.
    strings = vtkStringArray()
    strings.SetName(name)
    strings.SetNumberOfComponents(values.shape[1] if values.ndim == 2 else 1)
    for text in values.reshape(-1).tolist():
        strings.InsertNextValue(text)
    data.VTKObject.AddArray(strings)

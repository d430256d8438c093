"""Meshes to and from trimesh and PyVista. Arrays are copied, so editing one side leaves the other alone."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from tensordict import NonTensorDataBase, TensorDict

from mmdata.errors import DataError
from mmdata.extras import require_extra
from mmdata.mesh.mesh import Mesh
from mmdata.mesh.splitting import shapes
from mmdata.mesh.splitting.parts import join_fields, normal_matrices, unit_vectors
from mmdata.mesh.splitting.ragged import Array, Fields, check_indices
from mmdata.mesh.splitting.vtk_arrays import split_arrays, to_arrays


@dataclass
class _Part:
    """One geometry of trimesh's. A cloud has no rows of `faces`."""

    points: Array
    faces: Array
    point_data: Fields
    cell_data: Fields


def to_trimesh(mesh: Mesh) -> Any:
    """A `trimesh.Trimesh`, or a `trimesh.PointCloud` if there are no cells. Points are not merged."""
    import trimesh

    points, cells = _geometry(mesh)
    point_data, cell_data = _flatten(mesh.point_data), _flatten(mesh.cell_data)
    metadata = _flatten(mesh.global_data)
    colors = _take_rgba(point_data)
    if not len(cells):
        # A PointCloud has no place for fields but its metadata.
        metadata |= {"vertex_attributes": point_data} if point_data else {}
        return trimesh.PointCloud(points, colors, metadata=metadata)
    if cells.shape[1] != 3:
        raise DataError(f"trimesh holds triangles, but these cells have {cells.shape[1]} corners")
    normals = point_data.get("normals")
    return trimesh.Trimesh(
        points,
        cells,
        vertex_normals=normals if normals is not None and normals.shape == points.shape else None,
        vertex_colors=colors,
        # It shows colours of one kind only, so those of cells beside those of points stay attributes.
        face_colors=_take_rgba(cell_data) if colors is None else None,
        vertex_attributes=point_data,
        face_attributes=cell_data,
        metadata=metadata,
        process=False,
    )


def from_trimesh(obj: Any) -> Mesh:
    """The mesh of a `Trimesh` or a `PointCloud`, or of a `Scene` with its transforms applied."""
    import trimesh

    losses: list[str] = []
    part = _read_scene(obj, losses) if isinstance(obj, trimesh.Scene) else _read_part(obj, losses)
    _warn_of(losses)
    # The keys with an underscore hold what trimesh's loaders keep of the file.
    metadata = {str(key): value for key, value in obj.metadata.items() if not str(key).startswith("_")}
    if isinstance(obj, trimesh.PointCloud):
        metadata.pop("vertex_attributes", None)
    return Mesh(part.points, part.faces, part.point_data, part.cell_data, _copied(metadata))


def to_pyvista(mesh: Mesh) -> Any:
    """A `pyvista.UnstructuredGrid` of tetrahedra, or else a `pyvista.PolyData`. It needs the extra `vtk`."""
    require_extra("vtk")
    import pyvista

    points, cells = _geometry(mesh)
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
    for data, fields in ((dataset.point_data, mesh.point_data), (dataset.cell_data, mesh.cell_data)):
        for name, values in _flatten(fields).items():
            if len(values):
                data.set_array(_for_vtk(values), name)
    for name, value in _flatten(mesh.global_data).items():
        dataset.field_data[name] = _for_vtk(np.atleast_1d(value))
    return dataset


def from_pyvista(dataset: Any) -> Mesh:
    """The mesh of any PyVista or VTK dataset, with its cells split as `read_mesh` splits those of a file."""
    require_extra("vtk")
    from vtkmodules.vtkCommonDataModel import vtkDataSet

    if not isinstance(dataset, vtkDataSet):
        raise DataError(f"expected a PyVista dataset, not a {type(dataset).__name__}; combine() joins blocks")
    arrays = to_arrays(dataset)
    losses: list[str] = []
    simplices, point_data, cell_data = split_arrays(arrays, losses.append)
    _warn_of(losses)
    global_data = _copied(arrays["global_data"])
    # PyVista stores flags as bytes, and remembers which they are.
    flags = getattr(dataset, "_association_bitarray_names", {})
    for kind, fields in (("POINT", point_data), ("CELL", cell_data), ("NONE", global_data)):
        fields |= {name: fields[name].astype(bool) for name in flags.get(kind, ()) if name in fields}
    return Mesh(arrays["points"].copy(), simplices, _copied(point_data), cell_data, global_data)


def _warn_of(losses: list[str]) -> None:
    for loss in dict.fromkeys(losses):
        warnings.warn(loss, stacklevel=3)


def _geometry(mesh: Mesh) -> tuple[Array, Array]:
    """Points with three coordinates, and cells that are safe to hand to code that does not check them."""
    points, cells = _to_numpy(mesh.points), _to_numpy(mesh.cells).astype(np.int64)
    if points.shape[1] > 3:
        raise DataError(f"points may have at most 3 dimensions here, not {points.shape[1]}")
    check_indices(cells, len(points))
    points = points.astype(np.promote_types(points.dtype, np.float32))
    return np.pad(points, ((0, 0), (0, 3 - points.shape[1]))), cells


def _to_numpy(tensor: torch.Tensor) -> Array:
    return np.array((tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True))


def _flatten(fields: TensorDict, prefix: str = "") -> dict[str, Any]:
    """Arrays by name. A nested field is named by its path, such as "flow/speed"."""
    flat: dict[str, Any] = {}
    for key, value in fields.items():
        name = f"{prefix}{key}"
        if isinstance(value, TensorDict):
            found = _flatten(value, f"{name}/")
        elif isinstance(value, torch.Tensor):
            found = {name: _to_numpy(value)}
        elif isinstance(value, NonTensorDataBase) and not fields.batch_size:
            found = {name: value.data}
        else:
            found = {name: np.array(value.tolist())}
        if twice := flat.keys() & found.keys():
            raise DataError(f"two fields would both be named {min(twice)!r}; rename one")
        flat |= found
    return flat


def _copied(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: np.array(v) if isinstance(v, np.ndarray) else v for name, v in fields.items()}


def _attributes(attributes: Mapping[str, Any], n_rows: int, losses: list[str]) -> Fields:
    # trimesh's loaders leave the attributes as they were when they split vertices at texture seams.
    stale = [name for name, values in attributes.items() if np.shape(values)[:1] not in ((), (n_rows,))]
    if stale:
        losses.append(f"left out the attributes {stale}, which do not have {n_rows} rows")
    kept = {name: np.array(values) for name, values in attributes.items() if name not in stale}
    return {name: values if values.ndim else np.full(n_rows, values) for name, values in kept.items()}


def _for_vtk(values: Array) -> Array:
    """VTK has rows of numbers or strings, and no half precision."""
    if values.dtype.kind not in "biufU":
        raise DataError(f"PyVista holds real numbers and strings, not a field of type {values.dtype}")
    values = values.astype(np.float32) if values.dtype == np.float16 else values
    return values.reshape(len(values), -1) if values.ndim > 2 else values


def _take_rgba(fields: Fields) -> Array | None:
    """Remove `colors` and `alpha`, if they are bytes as `read_mesh` gives them."""
    if "colors" not in fields or fields["colors"].dtype != np.uint8 or fields["colors"].shape[1:] != (3,):
        return None
    colors = fields.pop("colors")
    has_alpha = "alpha" in fields and fields["alpha"].dtype == np.uint8 and fields["alpha"].ndim == 1
    alpha = fields.pop("alpha") if has_alpha else np.full(len(colors), 255, np.uint8)
    return np.column_stack([colors, alpha])


def _from_rgba(rgba: Any) -> Fields:
    if rgba is None or not np.size(rgba):
        return {}
    rgba = np.asarray(rgba)
    alpha = {"alpha": rgba[:, 3].copy()} if (rgba[:, 3:] != 255).any() else {}
    return {"colors": rgba[:, :3].copy(), **alpha}


def _visual_fields(visual: Any) -> tuple[Fields, Fields]:
    """The point fields and the cell fields that say how a Trimesh looks."""
    if visual.kind == "face":
        return {}, _from_rgba(visual.face_colors)
    if visual.kind != "texture":
        return _from_rgba(visual.vertex_colors if visual.kind == "vertex" else None), {}
    uv = {} if visual.uv is None else {"uv": np.array(visual.uv)}
    sampled = visual.material.to_color(visual.uv) if uv else None
    colors = visual.material.main_color if sampled is None else sampled
    return uv | _from_rgba(np.broadcast_to(colors, (len(visual.mesh.vertices), np.shape(colors)[-1]))), {}


def _read_part(obj: Any, losses: list[str]) -> _Part:
    import trimesh

    if not isinstance(obj, trimesh.Trimesh | trimesh.PointCloud):
        raise DataError(f"expected a trimesh Trimesh, PointCloud or Scene, not a {type(obj).__name__}")
    points = np.array(obj.vertices).reshape(-1, 3)
    if isinstance(obj, trimesh.PointCloud):
        point_data = _attributes(obj.metadata.get("vertex_attributes", {}), len(points), losses)
        return _Part(points, np.empty((0, 3), np.int64), point_data | _from_rgba(obj.colors), {})
    point_colors, cell_colors = _visual_fields(obj.visual)
    # Asking for the normals would compute them, and only those that are there already are the mesh's own.
    normals = _copied({"normals": obj.vertex_normals}) if "vertex_normals" in obj._cache else {}
    point_data = normals | point_colors | _attributes(obj.vertex_attributes, len(points), losses)
    cell_data = cell_colors | _attributes(obj.face_attributes, len(obj.faces), losses)
    return _Part(points, np.array(obj.faces).reshape(-1, 3), point_data, cell_data)


def _read_scene(scene: Any, losses: list[str]) -> _Part:
    """trimesh's own joining drops attributes, and loses or blackens colours where parts differ in kind."""
    placed = (scene.graph[node] for node in scene.graph.nodes_geometry)
    parts = [_move(_read_part(scene.geometry[name], losses), matrix) for matrix, name in placed]
    if not parts:
        return _Part(np.empty((0, 3)), np.empty((0, 3), np.int64), {}, {})
    n_points, n_faces = [len(part.points) for part in parts], [len(part.faces) for part in parts]
    offsets = np.cumsum(n_points) - n_points
    return _Part(
        np.concatenate([part.points for part in parts]),
        np.concatenate([part.faces + offset for part, offset in zip(parts, offsets, strict=True)]),
        join_fields([part.point_data for part in parts], n_points, losses.append),
        join_fields([part.cell_data for part in parts], n_faces, losses.append),
    )


def _move(part: _Part, matrix: Array) -> _Part:
    turn, sign = normal_matrices(matrix[:3, :3])
    for fields in (part.point_data, part.cell_data):
        if "normals" in fields and fields["normals"].shape[1:] == (3,):
            fields["normals"] = unit_vectors(fields["normals"] @ turn.T)
    # A mirror turns triangles inside out, and reversing them turns them back.
    faces = part.faces if sign > 0 else part.faces[:, [0, 2, 1]]
    return _Part(part.points @ matrix[:3, :3].T + matrix[:3, 3], faces, part.point_data, part.cell_data)

"""Convert meshes to and from trimesh."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mmdata.errors import DataError
from mmdata.mesh.interop.arrays import MeshArrays, as_arrays, copy_fields, warn_of_losses
from mmdata.mesh.interop.scenes import join_fields, normal_matrices, unit_vectors
from mmdata.mesh.interop.textures import texture_fields
from mmdata.mesh.interop.trimesh_textures import trimesh_texture
from mmdata.mesh.splitting.ragged import Array, Fields
from mmdata.mesh.tensors.mesh_tensors import MeshTensors


def to_trimesh(mesh: MeshTensors) -> Any:
    """Build a `trimesh.Trimesh`, or a `trimesh.PointCloud` if there are no cells. Points are not merged."""
    import trimesh

    points, cells, point_data, cell_data, metadata = as_arrays(mesh)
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


def from_trimesh(obj: Any) -> MeshArrays:
    """Read a `Trimesh` or a `PointCloud`, or a `Scene` with its transforms applied."""
    import trimesh

    losses: list[str] = []
    if isinstance(obj, trimesh.Scene):
        nodes = (obj.graph[node] for node in obj.graph.nodes_geometry)
        placed = [(obj.geometry[name], matrix) for matrix, name in nodes]
        part = _join([_transformed(_read_geometry(each, losses), matrix) for each, matrix in placed], losses)
    else:
        placed, part = [(obj, np.eye(4))], _read_geometry(obj, losses)
    on_cells, shared = texture_fields(trimesh_texture(placed), part.cells, part.point_data.get("colors"))
    warn_of_losses(losses)
    # The keys with an underscore hold what trimesh's loaders keep of the file.
    metadata = {str(key): value for key, value in obj.metadata.items() if not str(key).startswith("_")}
    if isinstance(obj, trimesh.PointCloud):
        metadata.pop("vertex_attributes", None)
    return part._replace(cell_data=part.cell_data | on_cells, global_data=copy_fields(metadata) | shared)


def _attributes(attributes: Mapping[str, Any], n_rows: int, losses: list[str]) -> Fields:
    # trimesh's loaders leave the attributes as they were when they split vertices at texture seams.
    stale = [name for name, values in attributes.items() if np.shape(values)[:1] not in ((), (n_rows,))]
    if stale:
        losses.append(f"left out the attributes {stale}, which do not have {n_rows} rows")
    kept = {name: np.array(values) for name, values in attributes.items() if name not in stale}
    return {name: values if values.ndim else np.full(n_rows, values) for name, values in kept.items()}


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
    """Return a Trimesh's colours and texture coordinates, as point fields and cell fields."""
    if visual.kind == "face":
        return {}, _from_rgba(visual.face_colors)
    if visual.kind != "texture":
        return _from_rgba(visual.vertex_colors if visual.kind == "vertex" else None), {}
    uv = {} if visual.uv is None else {"uv": np.array(visual.uv)}
    sampled = visual.material.to_color(visual.uv) if uv else None
    colors = visual.material.main_color if sampled is None else sampled
    return uv | _from_rgba(np.broadcast_to(colors, (len(visual.mesh.vertices), np.shape(colors)[-1]))), {}


def _read_geometry(obj: Any, losses: list[str]) -> MeshArrays:
    import trimesh

    if not isinstance(obj, trimesh.Trimesh | trimesh.PointCloud):
        raise DataError(f"expected a trimesh Trimesh, PointCloud or Scene, not a {type(obj).__name__}")
    points = np.array(obj.vertices).reshape(-1, 3)
    if isinstance(obj, trimesh.PointCloud):
        point_data = _attributes(obj.metadata.get("vertex_attributes", {}), len(points), losses)
        return MeshArrays(points, np.empty((0, 3), np.int64), point_data | _from_rgba(obj.colors), {})
    point_colors, cell_colors = _visual_fields(obj.visual)
    # Asking for the normals would compute them, and only those that are there already are the mesh's own.
    normals = copy_fields({"normals": obj.vertex_normals}) if "vertex_normals" in obj._cache else {}
    point_data = normals | point_colors | _attributes(obj.vertex_attributes, len(points), losses)
    cell_data = cell_colors | _attributes(obj.face_attributes, len(obj.faces), losses)
    return MeshArrays(points, np.array(obj.faces).reshape(-1, 3), point_data, cell_data)


def _join(parts: list[MeshArrays], losses: list[str]) -> MeshArrays:
    """Join a scene's geometries. trimesh's own joining drops attributes, and loses or blackens colours."""
    if not parts:
        return MeshArrays(np.empty((0, 3)), np.empty((0, 3), np.int64), {}, {})
    n_points, n_faces = [len(part.points) for part in parts], [len(part.cells) for part in parts]
    offsets = np.cumsum(n_points) - n_points
    return MeshArrays(
        np.concatenate([part.points for part in parts]),
        np.concatenate([part.cells + offset for part, offset in zip(parts, offsets, strict=True)]),
        join_fields([part.point_data for part in parts], n_points, losses.append),
        join_fields([part.cell_data for part in parts], n_faces, losses.append),
    )


def _transformed(part: MeshArrays, matrix: Array) -> MeshArrays:
    turn, sign = normal_matrices(matrix[:3, :3])
    for fields in (part.point_data, part.cell_data):
        if "normals" in fields and fields["normals"].shape[1:] == (3,):
            fields["normals"] = unit_vectors(fields["normals"] @ turn.T)
    # A mirror turns triangles inside out, and reversing them turns them back.
    faces = part.cells if sign > 0 else part.cells[:, [0, 2, 1]]
    return MeshArrays(part.points @ matrix[:3, :3].T + matrix[:3, 3], faces, part.point_data, part.cell_data)

"""The Geometry that every reader returns, and its conversion to a Mesh."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mmdata.errors import DataError
from mmdata.io.meshes.source import Source
from mmdata.mesh.interop.scenes import unit_vectors
from mmdata.mesh.interop.textures import FaceTexture, texture_fields
from mmdata.mesh.mesh import Mesh
from mmdata.mesh.splitting.polygons import triangulate
from mmdata.mesh.splitting.ragged import Array, Fields, Ragged, check_indices


@dataclass
class Geometry:
    """A file's content. `faces` holds point indices from 0; a face with two corners is a segment.

    `face_data` has a row for each face, and `corner_data` one for each entry of `faces.values`. A reader
    that splits its own cells gives `simplices` in place of `faces`, and `face_data` has a row for each.
    `texture` has rows for faces and for corners in the same way.
    """

    points: Array
    faces: Ragged | None = None
    point_data: Fields = field(default_factory=dict)
    face_data: Fields = field(default_factory=dict)
    corner_data: Fields = field(default_factory=dict)
    global_data: dict[str, Any] = field(default_factory=dict)
    simplices: Array | None = None
    texture: FaceTexture | None = None


def at_first_corner(values: Array, corners: Array, n_points: int) -> Array:
    """Give each point the value of the first face corner on it, or zero if there is none."""
    first = np.full(n_points, len(corners))
    np.minimum.at(first, corners, np.arange(len(corners)))
    return np.asarray(np.concatenate([values, np.zeros((1, *values.shape[1:]), values.dtype)])[first])


def to_mesh(geometry: Geometry, source: Source) -> Mesh:
    points, faces = geometry.points, geometry.faces
    if not len(points):
        raise DataError("holds no vertices")
    check_points(points)
    if geometry.simplices is not None:
        return Mesh(points, geometry.simplices, geometry.point_data, geometry.face_data, geometry.global_data)
    if faces is None or faces.sizes.max(initial=0) < 2:
        return Mesh(points, None, geometry.point_data, None, geometry.global_data)
    check_indices(faces.values, len(points))
    point_data, cell_data, texture = dict(geometry.point_data), geometry.face_data, geometry.texture
    seams = _move_corner_data_to_points(geometry.corner_data, faces.values, point_data, len(points))
    if faces.width == 3:
        cells = faces.values.reshape(-1, 3)
        seams = {name: values.reshape(len(cells), 3, -1) for name, values in seams.items()}
    else:
        corners, parents = _split_into_simplices(points, faces, source)
        cells = faces.values[corners]
        seams = {name: values[corners] for name, values in seams.items()}
        cell_data = {name: values[parents] for name, values in cell_data.items()}
        if texture is not None:
            texture = FaceTexture(
                texture.images, texture.image_ids[parents], texture.uv[corners], texture.colors[corners]
            )
    on_cells, shared = texture_fields(
        texture if cells.shape[1] == 3 else None, cells, point_data.get("colors")
    )
    return Mesh(points, cells, point_data, cell_data | seams | on_cells, geometry.global_data | shared)


def _move_corner_data_to_points(
    corner_data: Fields, corners: Array, point_data: Fields, n_points: int
) -> Fields:
    """Add corner fields to `point_data`, and return those with seams, where a point's corners disagree."""
    seams = {}
    for name, values in corner_data.items():
        point_data.setdefault(name, at_first_corner(values, corners, n_points))
        if not np.array_equal(point_data[name][corners], values, equal_nan=True):
            seams[f"corner_{name}"] = values
            if name == "normals":
                point_data[name] = _mean_direction(values, corners, n_points)
    return seams


def check_points(points: Array) -> None:
    if not np.isfinite(points).all():
        bad = int(np.argmin(np.isfinite(points).all(axis=1)))
        raise DataError(f"vertex {bad} has a non-finite coordinate: {points[bad].tolist()}")


def _split_into_simplices(points: Array, faces: Ragged, source: Source) -> tuple[Array, Array]:
    """Return the simplices as indices into `faces.values`, and the face that each came from."""
    width = min(int(faces.sizes.max()), 3)
    if lower := np.count_nonzero(faces.sizes < width):
        source.warn(f"left out {lower} faces with fewer than {width} corners")
    if width == 3:
        return triangulate(points, faces)
    segments = np.flatnonzero(faces.sizes == 2)
    return faces.starts[segments, None] + np.arange(2), segments


def _mean_direction(vectors: Array, corners: Array, n_points: int) -> Array:
    return unit_vectors(np.column_stack([np.bincount(corners, axis, n_points) for axis in vectors.T]))

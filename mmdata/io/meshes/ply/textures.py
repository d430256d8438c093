"""Vertex colours and textures from the `TextureFile` comments of a PLY file."""

import numpy as np

from mmdata.io.meshes.parsing.colors import has_varied_colors
from mmdata.io.meshes.parsing.geometry import Geometry, at_first_corner
from mmdata.io.meshes.parsing.textures import load_texture
from mmdata.io.meshes.source import Source
from mmdata.mesh.interop.textures import FaceTexture, TextureImage
from mmdata.mesh.splitting.ragged import Array, Ragged, check_indices


def apply_textures(geometry: Geometry, names: list[str], has_uv: Array | None, source: Source) -> None:
    """`has_uv` marks the faces that list coordinates. It is None if the coordinates are on the vertices."""
    faces, n_points = geometry.faces, len(geometry.points)
    uv, corner_uv = geometry.point_data.get("uv"), geometry.corner_data.get("uv")
    if faces is not None:
        check_indices(faces.values, n_points)
        if corner_uv is not None:
            uv = at_first_corner(corner_uv, faces.values, n_points)
    if uv is None or uv.shape[1:] != (2,):
        source.warn(f"left out the texture {names[0]!r}: there are no texture coordinates")
        return
    loaded = {name: load_texture(source.read_beside(name), name, source) for name in dict.fromkeys(names)}
    images = {
        number: TextureImage(pixels)
        for number, name in enumerate(names)
        if (pixels := loaded[name]) is not None
    }
    if not images:
        return
    chosen = np.zeros(n_points, np.int64)
    if faces is not None:
        numbers = geometry.face_data.get("texnumber")
        if numbers is None or numbers.ndim != 1:
            numbers = np.zeros(len(faces.sizes), np.int64)
        chosen = at_first_corner(np.repeat(numbers, faces.sizes), faces.values, n_points)
        numbers = numbers if has_uv is None else np.where(has_uv, numbers.astype(np.int64), -1)
        corner_uv = uv[faces.values] if corner_uv is None else corner_uv
        geometry.texture = _face_texture(geometry, faces, images, numbers, corner_uv)
    if not has_varied_colors(geometry.point_data.get("colors")):
        colors = geometry.point_data["colors"] = np.full((n_points, 3), 255, np.uint8)
        for number, image in images.items():
            colors[chosen == number] = image.sample(uv[chosen == number])


def _face_texture(
    geometry: Geometry, faces: Ragged, images: dict[int, TextureImage], numbers: Array, uv: Array
) -> FaceTexture:
    image_ids = np.full(len(numbers), -1)
    for index, number in enumerate(images):
        image_ids[numbers == number] = index
    colors = np.full((len(faces.values), 3), 255, np.uint8)
    plain = np.repeat(image_ids < 0, faces.sizes)
    if (on_faces := geometry.face_data.get("colors")) is not None and on_faces.shape[1:] == (3,):
        colors[plain] = np.repeat(on_faces, faces.sizes, axis=0)[plain]
    elif (on_vertices := geometry.point_data.get("colors")) is not None and on_vertices.shape[1:] == (3,):
        colors[plain] = on_vertices[faces.values[plain]]
    return FaceTexture(list(images.values()), image_ids, uv, colors)

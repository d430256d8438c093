"""Read the textures of trimesh's geometries."""

from typing import Any

import numpy as np

from mmdata.mesh.interop.scenes import normal_matrices
from mmdata.mesh.interop.textures import (
    FaceTexture,
    TextureImage,
    join_textures,
    rgb_pixels,
    triangle_texture,
)
from mmdata.mesh.splitting.ragged import Array


def trimesh_texture(placed: list[tuple[Any, Array]]) -> FaceTexture | None:
    """Return the texture of all the faces of these geometries, each of which comes with its transform."""
    import trimesh

    meshes: list[tuple[Any, Array]] = [
        (each, matrix) for each, matrix in placed if isinstance(each, trimesh.Trimesh)
    ]
    pictures = [_picture(mesh.visual) for mesh, _ in meshes]
    distinct = {id(picture): picture for picture in pictures if picture is not None}
    if not distinct:
        return None
    images = {key: TextureImage(rgb_pixels(picture)) for key, picture in distinct.items()}
    parts = []
    for (mesh, matrix), picture in zip(meshes, pictures, strict=True):
        # The corners of a mirrored part are reversed, as they are in its cells.
        faces = np.asarray(mesh.faces)[:, [0, 1, 2] if normal_matrices(matrix[:3, :3])[1] > 0 else [0, 2, 1]]
        uv = None if picture is None else np.asarray(mesh.visual.uv)[faces, :2]
        colors = _corner_colors(mesh.visual, faces, has_image=picture is not None)
        parts.append(triangle_texture(images.get(id(picture)), uv, colors))
    return join_textures(parts)


def _picture(visual: Any) -> Any:
    """Return the PIL image of the base colour, or None if there is none or no coordinates for it."""
    from trimesh.visual.material import PBRMaterial, SimpleMaterial

    if visual.kind != "texture" or visual.uv is None:
        return None
    if isinstance(visual.material, PBRMaterial):
        return visual.material.baseColorTexture
    return visual.material.image if isinstance(visual.material, SimpleMaterial) else None


def _corner_colors(visual: Any, faces: Array, has_image: bool) -> Array:
    from trimesh.visual.material import PBRMaterial

    colors: Any = None
    if visual.kind == "vertex":
        colors = visual.vertex_colors[faces]
    elif visual.kind == "face":
        colors = visual.face_colors[:, None]
    elif visual.kind == "texture" and not has_image:
        colors = visual.material.main_color
    elif visual.kind == "texture" and isinstance(visual.material, PBRMaterial):
        colors = visual.material.baseColorFactor
    rgb = np.full(3, 255) if colors is None else np.asarray(colors)[..., :3]
    return np.broadcast_to(rgb, (*faces.shape, 3)).astype(np.uint8)

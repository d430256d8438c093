"""Shaded pictures of a mesh, drawn on the CPU by an orthographic camera."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from mmdata.errors import DataError
from mmdata.mesh.any_mesh import map_parts, parts_of
from mmdata.mesh.arrays import Array
from mmdata.mesh.domain import AnyMesh
from mmdata.mesh.mesh import Mesh
from mmdata.mesh.normalize import normalize
from mmdata.mesh.normals import given_normals
from mmdata.mesh.paint import Paint, field_colors, own_colors
from mmdata.mesh.skin import skin

# For each axis that may point up: the directions right, up and towards a camera at azimuth 0.
FRAMES = {
    "x": ((0, 0, 1), (1, 0, 0), (0, 1, 0)),
    "y": ((1, 0, 0), (0, 1, 0), (0, 0, 1)),
    "z": ((1, 0, 0), (0, 0, 1), (0, -1, 0)),
}
# The share of the picture's width that the bounding sphere takes.
_FILL = 0.94
# In pixels. A boundary that lies on the interior's surface is drawn over it.
_BOUNDARY_LIFT = 0.25
# Off the axes, where a box would be a plain square; from above and below in turn.
_FIRST_AZIMUTH = 35
_ELEVATIONS = (25, -20)
# Each pixel is the mean of this many samples each way, which smooths edges.
_SAMPLES = 2


def angles_around(n_views: int) -> list[tuple[float, float]]:
    return [(_FIRST_AZIMUTH + 360 * view / n_views, _ELEVATIONS[view % 2]) for view in range(n_views)]


def pictures(
    mesh: AnyMesh,
    angles: Sequence[Sequence[float]],
    up: str,
    size: int,
    background: Sequence[int],
    field: str | None = None,
    value_range: Sequence[float] | None = None,
) -> list[Image.Image]:
    """A smoothed picture from each azimuth and elevation."""
    cameras = [camera(azimuth, elevation, up) for azimuth, elevation in angles]
    arrays = render(mesh, cameras, size * _SAMPLES, background, field, value_range)
    return [Image.fromarray(array).reduce(_SAMPLES) for array in arrays]


def camera(azimuth: float, elevation: float, up: str) -> Array:
    """Rows that point right, down and away, for a camera at these angles in degrees."""
    right, above, front = np.array(FRAMES[up], dtype=np.float64)
    around, height = math.radians(azimuth), math.radians(elevation)
    level = math.cos(around) * front + math.sin(around) * right
    away = -math.cos(height) * level - math.sin(height) * above
    across = math.cos(around) * right - math.sin(around) * front
    return np.stack([across, np.cross(away, across), away])


def render(
    mesh: AnyMesh,
    cameras: Sequence[Array],
    size: int,
    background: Sequence[int],
    field: str | None,
    value_range: Sequence[float] | None,
) -> list[Array]:
    """A uint8 array of shape (size, size, 3) for each camera, all at one scale."""
    parts = [part for part in parts_of(normalize(map_parts(mesh, visible_surface))) if part.n_points]
    paints = field_colors(parts, field, value_range) if field and parts else list(map(own_colors, parts))
    images = []
    for view in cameras:
        image = np.tile(np.array(background, np.uint8), (size, size, 1))
        depths = np.full((size, size), np.inf)
        for number, (part, paint) in enumerate(zip(parts, paints, strict=True)):
            _draw(image, depths, part, paint, view, _BOUNDARY_LIFT if number else 0)
        images.append(image)
    return images


def visible_surface(part: Mesh) -> Mesh:
    """What can be seen of a mesh: compacted, without the inside of a volume, and in 3D."""
    part = skin(part).compact()
    missing = 3 - part.points.shape[1]
    if missing < 0:
        raise DataError(f"points may have at most 3 dimensions here, and these have {part.points.shape[1]}")
    return part.replace(points=torch.nn.functional.pad(part.points, (0, missing))) if missing else part


def _draw(image: Array, depths: Array, part: Mesh, paint: Paint, view: Array, lift: float) -> None:
    from mmdata.mesh.raster_kernels import draw_beads, draw_triangles

    size = len(image)
    middle = (size - 1) / 2
    screen = _doubles(part.points) @ (view.T * _FILL * size / 2) + (middle, middle, -lift)
    cells = part.cells.long() if part.n_cells else torch.arange(part.n_points)[:, None]
    corners = cells.contiguous().numpy(force=True)
    if corners.shape[1] == 3:
        draw_triangles(image, depths, screen, corners, *paint)
        return
    given = given_normals(part)
    normals = np.empty((0, 3)) if given is None else _doubles(given) @ view.T
    # Points are about as wide as the gaps between them would be on a surface.
    share = 0.004 if corners.shape[1] == 2 else min(0.016, 0.6 / math.sqrt(len(corners)))
    draw_beads(image, depths, screen, corners, *paint, normals, max(1.0, share * size))


def _doubles(values: torch.Tensor) -> Array:
    return values.double().numpy(force=True)

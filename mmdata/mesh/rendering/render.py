"""Render shaded images of a mesh on the CPU, with an orthographic camera."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from mmdata.errors import DataError
from mmdata.mesh.rendering.depth_cues import with_depth_cues
from mmdata.mesh.rendering.marks import mark_axes, mark_colorbar
from mmdata.mesh.rendering.paint import Paint, field_colors, field_range, own_colors, require_field
from mmdata.mesh.slicing.operations import compact
from mmdata.mesh.spatial.normalize import into_unit_ball
from mmdata.mesh.spatial.skin import skin
from mmdata.mesh.tensors.arrays import Array
from mmdata.mesh.tensors.mesh_tensors import MeshTensors
from mmdata.mesh.tensors.simplices import given_normals, is_surface, missing_normals
from mmdata.mesh.tensors.textures import texture_colors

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
# The brightness of a face in shadow. Where edges show the shape, a field's colours stay close to its scale's.
_AMBIENT = 0.45
_FIELD_AMBIENT = 0.75


def angles_around(n_views: int) -> list[tuple[float, float]]:
    return [(_FIRST_AZIMUTH + 360 * view / n_views, _ELEVATIONS[view % 2]) for view in range(n_views)]


@dataclass(frozen=True)
class Style:
    """How pictures look. The arguments mean what those of `RenderViews` do."""

    size: int
    background: Sequence[int] = (255, 255, 255)
    field: str | None = None
    value_range: Sequence[float] | None = None
    edges: bool = False
    axes: bool = False
    colorbar: bool = False


def render_views(
    parts: Sequence[MeshTensors], angles: Sequence[Sequence[float]], up: str, style: Style
) -> list[Image.Image]:
    """Render the parts together, in one image for each azimuth and elevation, all at one scale."""
    surfaces = in_unit_ball([visible_surface(part) for part in parts])
    if style.field and surfaces:
        require_field(surfaces, style.field)
    return draw_views(surfaces, [camera(azimuth, elevation, up) for azimuth, elevation in angles], style)


def in_unit_ball(surfaces: Sequence[MeshTensors]) -> list[MeshTensors]:
    normalize = into_unit_ball([part.points for part in surfaces])
    return [part._replace(points=normalize(part.points)) for part in surfaces if part.n_points]


def draw_views(surfaces: Sequence[MeshTensors], cameras: Sequence[Array], style: Style) -> list[Image.Image]:
    """Draw the unit ball, and what else of the surfaces fits the picture, once for each camera."""
    if style.field:
        value_range = style.value_range or field_range(surfaces, style.field)
        paints = [field_colors(part, style.field, value_range) for part in surfaces]
    else:
        paints = list(map(own_colors, surfaces))
    images = []
    for view in cameras:
        image = _rasterize(surfaces, paints, view, style)
        if style.axes:
            mark_axes(image, view, style.background)
        if style.field and style.colorbar:
            mark_colorbar(image, value_range, style.background)
        images.append(image.reduce(_SAMPLES))
    return images


def _rasterize(
    surfaces: Sequence[MeshTensors], paints: Sequence[Paint], view: Array, style: Style
) -> Image.Image:
    depths = np.full((style.size * _SAMPLES, style.size * _SAMPLES), np.inf)
    image = np.tile(np.array(style.background, np.uint8), (*depths.shape, 1))
    is_bead = np.zeros(depths.shape, dtype=bool)
    ambient = _FIELD_AMBIENT if style.field and style.edges else _AMBIENT
    for number, (part, paint) in enumerate(zip(surfaces, paints, strict=True)):
        before = depths.copy() if style.edges else None
        _draw(image, depths, part, paint, view, _BOUNDARY_LIFT if number else 0, ambient)
        if before is not None:
            is_bead[depths < before] = not is_surface(part)
    return Image.fromarray(with_depth_cues(image, depths, is_bead) if style.edges else image)


def camera(azimuth: float, elevation: float, up: str) -> Array:
    """Return the view matrix for these angles in degrees. Its rows point right, down and away."""
    right, above, front = np.array(FRAMES[up], dtype=np.float64)
    around, height = math.radians(azimuth), math.radians(elevation)
    level = math.cos(around) * front + math.sin(around) * right
    away = -math.cos(height) * level - math.sin(height) * above
    across = math.cos(around) * right - math.sin(around) * front
    return np.stack([across, np.cross(away, across), away])


def visible_surface(part: MeshTensors) -> MeshTensors:
    """Return the mesh compacted and in 3D, with a volume replaced by its boundary surface."""
    return in_3d(compact(skin(part)))


def in_3d(part: MeshTensors) -> MeshTensors:
    missing = 3 - part.points.shape[1]
    if missing < 0:
        raise DataError(f"points may have at most 3 dimensions here, and these have {part.points.shape[1]}")
    return part._replace(points=torch.nn.functional.pad(part.points, (0, missing))) if missing else part


def _draw(
    image: Array, depths: Array, part: MeshTensors, paint: Paint, view: Array, lift: float, ambient: float
) -> None:
    from mmdata.mesh.rendering.kernels import draw_beads, draw_triangles

    size = len(image)
    middle = (size - 1) / 2
    screen = _doubles(part.points) @ (view.T * _FILL * size / 2) + (middle, middle, -lift)
    cells = part.cells.long() if part.n_cells else torch.arange(part.n_points)[:, None]
    corners = cells.contiguous().numpy(force=True)
    colors = (paint.paint, paint.per_cell, paint.palette, ambient)
    if corners.shape[1] == 3:
        hits = np.full((size, size, 5) if paint.is_texture else (0, 0, 5), -1.0)
        draw_triangles(image, depths, screen, corners, *colors, hits)
        if paint.is_texture:
            _apply_texture(image, part, hits)
        return
    given = given_normals(part)
    if given is not None and (missing := missing_normals(given)) is not None:
        given = given.masked_fill(missing, 0)
    normals = np.empty((0, 3)) if given is None else _doubles(given) @ view.T
    # Points are about as wide as the gaps between them would be on a surface.
    share = 0.004 if corners.shape[1] == 2 else min(0.016, 0.6 / math.sqrt(len(corners)))
    draw_beads(image, depths, screen, corners, *colors, normals, max(1.0, share * size))


def _apply_texture(image: Array, part: MeshTensors, hits: Array) -> None:
    is_hit = hits[..., 0] >= 0
    found = torch.from_numpy(hits[is_hit]).to(part.device)
    # The rasterizer's slack must not reach past the texture's edge, where it would wrap round.
    colors = texture_colors(part, found[:, 0].long(), found[:, 1:4].clamp(0, 1))
    image[is_hit] = _doubles(colors * found[:, 4:] + 0.5)


def _doubles(values: torch.Tensor) -> Array:
    return values.double().numpy(force=True)

"""Choose the views that show most of a mesh, when nothing is known of it, not even which way is up."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from PIL import Image, ImageDraw
from torch import Tensor

from mmdata.mesh.rendering.cuts import all_points, cut_parts, middle_of
from mmdata.mesh.rendering.marks import mark_label
from mmdata.mesh.rendering.render import Style, camera, draw_views, in_3d, in_unit_ball, visible_surface
from mmdata.mesh.slicing.operations import compact, slice_cells, slice_points
from mmdata.mesh.spatial.section import bounding_box
from mmdata.mesh.tensors.arrays import Array
from mmdata.mesh.tensors.mesh_tensors import MeshTensors
from mmdata.mesh.tensors.simplices import corner_values

_COLUMNS = 3
# Between them, these two see all six sides of a box.
_Z_UP, _Y_UP = camera(35, 25, "z"), camera(215, 25, "y")
_ALONG = (camera(90, 0, "z"), camera(0, 0, "z"), camera(0, 0, "y"))
# Of equally thin axes x comes last, since a flow usually runs along it.
_AXIS_ORDER = (1, 2, 0)
# A mesh is flat if it is thinner than this share of its width.
_FLAT = 1e-5
# A mesh gets close-ups if the median distance of its points from their middle is, along every axis, less than
# this share of its width. An even grid has 0.25.
_GRADED = 0.1


class View(NamedTuple):
    """What one picture shows. `surfaces` are scaled so that the unit ball fills it."""

    label: str
    surfaces: list[MeshTensors]
    camera: Array


def choose_views(parts: Sequence[MeshTensors], *, with_cuts: bool) -> list[View]:
    """Return three views from outside, and three cuts if asked. A flat mesh is shown only head-on."""
    parts = [in_3d(compact(part)) for part in parts if part.n_points]
    if not parts:
        return []
    lowest, highest = bounding_box(parts)
    extents, middle = (highest - lowest).tolist(), middle_of(parts)
    axes = sorted(_AXIS_ORDER, key=lambda axis: round(extents[axis] / (max(extents) or 1), 1))
    spread = float((all_points(parts) - middle).abs().median(0).values.max())
    close_radius = 1.5 * spread if 0 < spread < _GRADED * max(extents) else None
    surfaces = [visible_surface(part) for part in parts]
    outside = in_unit_ball(surfaces)
    if min(extents) <= _FLAT * max(extents):
        along = _ALONG[min((2, 1, 0), key=extents.__getitem__)]
        close = [View("close-up", _near(surfaces, middle, close_radius), along)] if close_radius else []
        return [View("", outside, along), *close]
    views = [View("z up", outside, _Z_UP), View("y up", outside, _Y_UP)]
    if inner := [part for part in surfaces[1:] if _is_inner(part, lowest, highest)]:
        views.append(View("inner boundaries", in_unit_ball(inner), _Z_UP))
    else:
        views.append(View(f"along {'xyz'[axes[0]]}", outside, _ALONG[axes[0]]))
    return [*views, *_cuts(parts, middle, axes, max(extents), close_radius)] if with_cuts else views


def _is_inner(part: MeshTensors, lowest: Tensor, highest: Tensor) -> bool:
    """Whether others hide the boundary. An inlet touches five sides of the box, and half a car two."""
    low, high = bounding_box([part])
    return int((torch.stack([low - lowest, highest - high]) <= 0.02 * (highest - lowest)).sum()) <= 2


def _cuts(
    parts: Sequence[MeshTensors],
    middle: Tensor,
    axes: Sequence[int],
    width: float,
    close_radius: float | None,
) -> Iterator[View]:
    decimals = 3 - math.floor(math.log10(close_radius or width))
    for axis in axes[:2] if close_radius else axes:
        cuts, label = (
            cut_parts(parts, middle, axis),
            f"{'xyz'[axis]} = {round(float(middle[axis]), decimals) + 0:.12g}",
        )
        if not close_radius or axis == axes[0]:
            yield View(f"cut at {label}", in_unit_ball(cuts), _ALONG[axis])
        if close_radius:
            yield View(f"close-up at {label}", _near(cuts, middle, close_radius), _ALONG[axis])


def _near(surfaces: Sequence[MeshTensors], centre: Tensor, radius: float) -> list[MeshTensors]:
    """Make this ball the unit ball, and drop what is out of sight, which would be slow to draw."""
    kept = []
    for part in surfaces:
        part = part._replace(points=(part.points.double() - centre) / radius)
        if part.n_cells:
            low, high = corner_values(part.points, part.cells.long()).aminmax(dim=0)
            part = slice_cells(part, ((low < 1.1) & (high > -1.1)).all(1))
            kept += [compact(part)] if part.n_cells else []
        else:
            kept.append(slice_points(part, (part.points.abs() < 1.1).all(1)))
    return [part for part in kept if part.n_points]


def draw_sheet(views: Sequence[View], style: Style) -> Image.Image:
    """Draw the views in rows of three. The last of each row has the colour bar, if the style has one."""
    n_columns, size = min(len(views), _COLUMNS), style.size
    sheet = Image.new("RGB", (n_columns * size, -(-len(views) // n_columns) * size), tuple(style.background))
    for number, view in enumerate(views):
        row, column = divmod(number, n_columns)
        own_style = replace(style, colorbar=style.colorbar and column == n_columns - 1)
        (image,) = draw_views(view.surfaces, [view.camera], own_style)
        mark_label(image, view.label, style.background)
        # Close-ups fill their pictures, and would run into each other.
        ImageDraw.Draw(image).rectangle((0, 0, size - 1, size - 1), outline=tuple(style.background))
        sheet.paste(image, (column * size, row * size))
    return sheet

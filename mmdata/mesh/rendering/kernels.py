"""The compiled loops that rasterize cells, with a depth buffer.

`screen` has a column, a row and a depth for each point, in pixels. `paint` has a row for each point or, if
`per_cell`, each cell: red, green and blue, or, if there is a `palette`, a level from 0 to 1 in the first
column. The palette's last colour is for NaN.
"""

import math
from typing import Any

from mmdata.mesh.jit import inlined, kernel
from mmdata.mesh.tensors.arrays import Array

# From the upper left, so that the faces of a box differ. Rows run down and depth runs away from the camera.
_LIGHT = (-0.36, -0.48, -0.8)
# Keeps rounding from opening cracks along the edge between two triangles.
_SLACK = 1e-9


@inlined
def _brightness(x: float, y: float, z: float, ambient: float) -> float:
    """Return the diffuse brightness of a two-sided surface with this normal."""
    length = math.sqrt(x * x + y * y + z * z)
    if not 0 < length < math.inf:
        return 1.0
    facing = (x * _LIGHT[0] + y * _LIGHT[1] + z * _LIGHT[2]) / length
    return ambient + (1 - ambient) * max(0.0, -facing if z > 0 else facing)


@inlined
def _blend(paint: Array, rows: Any, weights: Any, column: int) -> Any:
    first, second, third = paint[rows[0], column], paint[rows[1], column], paint[rows[2], column]
    return weights[0] * first + weights[1] * second + weights[2] * third


@inlined
def _put(
    image: Array, y: int, x: int, paint: Array, rows: Any, weights: Any, palette: Array, light: float
) -> None:
    if palette.size:
        level, last = _blend(paint, rows, weights, 0), len(palette) - 1
        entry = last if math.isnan(level) else int(min(max(level, 0.0), 1.0) * (last - 1) + 0.5)
        for channel in range(3):
            image[y, x, channel] = palette[entry, channel] * light + 0.5
    else:
        for channel in range(3):
            image[y, x, channel] = _blend(paint, rows, weights, channel) * light + 0.5


@inlined
def _pixels(lowest: float, highest: float, size: int) -> range:
    return range(max(0, math.ceil(lowest)), min(size, math.floor(highest) + 1))


@kernel
def draw_triangles(
    image: Array,
    depths: Array,
    screen: Array,
    cells: Array,
    paint: Array,
    per_cell: bool,
    palette: Array,
    ambient: float,
    hits: Array,
) -> None:
    """Unless `hits` is empty, note each pixel's cell, barycentric weights and brightness there."""
    for cell in range(len(cells)):
        a, b, c = cells[cell, 0], cells[cell, 1], cells[cell, 2]
        ax, ay, az = screen[a, 0], screen[a, 1], screen[a, 2]
        bx, by, bz = screen[b, 0] - ax, screen[b, 1] - ay, screen[b, 2] - az
        cx, cy, cz = screen[c, 0] - ax, screen[c, 1] - ay, screen[c, 2] - az
        area = bx * cy - by * cx
        if abs(area) < _SLACK:
            continue
        light = _brightness(by * cz - bz * cy, bz * cx - bx * cz, area, ambient)
        rows = (cell, cell, cell) if per_cell else (a, b, c)
        for y in _pixels(ay + min(0.0, by, cy), ay + max(0.0, by, cy), image.shape[0]):
            for x in _pixels(ax + min(0.0, bx, cx), ax + max(0.0, bx, cx), image.shape[1]):
                to_b = ((x - ax) * cy - (y - ay) * cx) / area
                to_c = ((y - ay) * bx - (x - ax) * by) / area
                depth = az + to_b * bz + to_c * cz
                if min(to_b, to_c, 1 - to_b - to_c) >= -_SLACK and depth < depths[y, x]:
                    depths[y, x] = depth
                    _put(image, y, x, paint, rows, (1 - to_b - to_c, to_b, to_c), palette, light)
                    if hits.size:
                        for column, value in enumerate((float(cell), 1 - to_b - to_c, to_b, to_c, light)):
                            hits[y, x, column] = value


@kernel
def draw_beads(
    image: Array,
    depths: Array,
    screen: Array,
    cells: Array,
    paint: Array,
    per_cell: bool,
    palette: Array,
    ambient: float,
    normals: Array,
    radius: float,
) -> None:
    """Draw a point as a ball, and a segment as a string of them. Without `normals`, far ones are darker."""
    for cell in range(len(cells)):
        a, b = cells[cell, 0], cells[cell, -1]
        dx, dy, dz = screen[b, 0] - screen[a, 0], screen[b, 1] - screen[a, 1], screen[b, 2] - screen[a, 2]
        rows = (cell, cell, cell) if per_cell else (a, b, b)
        n_steps = math.ceil(math.hypot(dx, dy))
        for step in range(n_steps + 1):
            along = step / max(1, n_steps)
            bx, by, bz = screen[a, 0] + along * dx, screen[a, 1] + along * dy, screen[a, 2] + along * dz
            if normals.size:
                light = _brightness(normals[a, 0], normals[a, 1], normals[a, 2], ambient)
            else:
                light = min(1.0, 0.7 - 0.7 * bz / image.shape[0])
            for y in _pixels(by - radius, by + radius, image.shape[0]):
                for x in _pixels(bx - radius, bx + radius, image.shape[1]):
                    bulge = 1 - ((x - bx) ** 2 + (y - by) ** 2) / radius**2
                    depth = bz - radius * math.sqrt(bulge) if bulge >= 0 else math.inf
                    if depth < depths[y, x]:
                        depths[y, x] = depth
                        shaded = light * (0.8 + 0.2 * bulge)
                        _put(image, y, x, paint, rows, (1 - along, along, 0.0), palette, shaded)

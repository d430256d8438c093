"""Split polygons, strips and polylines into simplices."""

import numpy as np

from mmdata.errors import DataError
from mmdata.mesh.splitting.ragged import Array, Ragged, runs


def triangulate(points: Array, faces: Ragged) -> tuple[Array, Array]:
    """Return triangles as indices into `faces.values`, wound as their faces are, and the face of each."""
    starts, counts = faces.starts, np.maximum(faces.sizes - 2, 0)
    parents = np.repeat(np.arange(len(counts)), counts)
    seconds = runs(starts + 1, counts)
    triangles = np.column_stack([starts[parents], seconds, seconds + 1])

    folded, normals = _find_folded_fans(points, faces.values[triangles], parents)
    first_triangles = np.cumsum(counts) - counts
    is_quad = faces.sizes[folded] == 4
    quads, larger = folded[is_quad], folded[~is_quad]
    # A quad that folds over one diagonal lies flat over the other.
    triangles[first_triangles[quads]] = starts[quads, None] + [1, 2, 3]
    triangles[first_triangles[quads] + 1] = starts[quads, None] + [1, 3, 0]
    if len(larger):
        corners = runs(starts[larger], faces.sizes[larger])
        outlines = Ragged(points[faces.values[corners]], faces.sizes[larger])
        ears = _clip_ears(outlines, normals[larger])
        triangles[runs(first_triangles[larger], counts[larger])] = corners[ears]
    return triangles, parents


def _find_folded_fans(points: Array, fans: Array, parents: Array) -> tuple[Array, Array]:
    """Return the faces whose triangle fan has a flipped triangle, and the normals of all faces."""
    apexes, seconds, thirds = (points.take(corner, axis=0).astype(np.float64) for corner in fans.T)
    areas = np.cross(seconds - apexes, thirds - apexes)
    normals = np.column_stack([np.bincount(parents, axis) for axis in areas.T])
    backwards = np.einsum("ij,ij->i", areas, normals[parents]) < 0
    return np.flatnonzero(np.bincount(parents[backwards])), normals


def _clip_ears(outlines: Ragged, normals: Array) -> Array:
    # Most files need no numba, which is slow to import.
    from mmdata.mesh.splitting.ear_clipping import clip_ears

    # Dropping an axis, unlike rotating, keeps points on a line exactly on it.
    normals = np.repeat(normals, outlines.sizes, axis=0)
    rows, dropped = np.arange(len(normals)), np.abs(normals).argmax(axis=1)
    x = outlines.values[rows, (dropped + 1) % 3].astype(np.float64)
    y = outlines.values[rows, (dropped + 2) % 3] * np.sign(normals[rows, dropped])
    triangles = np.empty((len(x) - 2 * len(outlines.sizes), 3), np.int64)
    if size := clip_ears(x, y, outlines.sizes, triangles):
        raise DataError(f"a concave face with {size} corners is too intricate to split; triangulate it first")
    return triangles


def split_strips(strips: Ragged) -> tuple[Array, Array]:
    """Return the triangles of strips and the strip of each, without the degenerate ones that join two."""
    counts = np.maximum(strips.sizes - 2, 0)
    first = runs(strips.starts, counts)
    odd = runs(np.zeros_like(counts), counts) % 2
    a, b, c = strips.values[first + odd], strips.values[first + 1 - odd], strips.values[first + 2]
    kept = (a != b) & (b != c) & (a != c)
    return np.column_stack([a, b, c])[kept], np.repeat(np.arange(len(counts)), counts)[kept]


def polyline_segments(polylines: Ragged) -> Array:
    first = runs(polylines.starts, np.maximum(polylines.sizes - 1, 0))
    return np.column_stack([polylines.values[first], polylines.values[first + 1]])

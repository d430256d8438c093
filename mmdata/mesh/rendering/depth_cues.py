"""Show from the depth buffer what shading hides: a pocket's floor is lit just as the face around it."""

import math

import numpy as np

from mmdata.mesh.tensors.arrays import Array

# A sharper bend than this is an edge. A right angle that falls between two pixels gives each 45 degrees.
_CREASE = math.radians(25)
# The brightness that is left on an edge, and at the far end.
_EDGE_LIGHT = 0.35
_FAR_LIGHT = 0.72
# As a share of the picture's width. Less depth than this is not stretched, as it may be only rounding.
_LEAST_DEPTH = 0.03


def with_depth_cues(image: Array, depths: Array, is_bead: Array) -> Array:
    """Darken edges and far pixels. Points and segments get no edges, which would be all there is of them."""
    is_drawn = np.isfinite(depths)
    if not is_drawn.any():
        return image
    nearest, farthest = depths[is_drawn].min(), depths[is_drawn].max()
    # The background is a wall far behind, so that outlines are steps.
    filled = np.where(is_drawn, depths, farthest + len(depths))
    light = 1 - (1 - _FAR_LIGHT) * (filled - nearest) / max(farthest - nearest, _LEAST_DEPTH * len(depths))
    is_edge = _bends(filled, is_bead) | _bends(filled.T, is_bead.T).T
    light = np.where(is_drawn, np.where(is_edge, _EDGE_LIGHT * light, light), 1)
    return np.asarray(image * light[..., None] + 0.5, np.uint8)


def _bends(depths: Array, is_bead: Array) -> Array:
    """Find the pixels where the surface bends sharply along the columns."""
    is_sharp = np.abs(np.diff(np.arctan(np.diff(depths, axis=0)), axis=0)) > _CREASE
    bends = np.zeros(depths.shape, dtype=bool)
    bends[1:-1] = is_sharp & ~(is_bead[:-2] | is_bead[1:-1] | is_bead[2:])
    return bends

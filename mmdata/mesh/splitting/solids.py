"""Split solids into tetrahedra, with no new points.

A face is split by its own corners alone, so the two solids that share it agree. Each solid is then the cone
from one of its corners over the triangles that do not touch that corner.
"""

from dataclasses import dataclass

import numpy as np

from mmdata.errors import DataError
from mmdata.mesh.splitting.polygons import triangulate
from mmdata.mesh.splitting.ragged import Array, Ragged, runs

# The share of a solid's volume that rounding in its coordinates may turn inside out.
_TOLERANCE = 1e-5
# Trying a corner costs a pass over the solid, so this keeps the work linear.
_MAX_APEXES = 64


@dataclass
class Solids:
    """Polyhedra: `faces` lists their faces, solid by solid, and `owners` the solid of each face."""

    faces: Ragged
    owners: Array


def split_solids(points: Array, solids: Solids) -> tuple[Array, Array, int]:
    """Return tetrahedra of non-negative volume, the solid of each, and how many solids have overlaps.

    The faces of a solid must all point outwards or all inwards.
    """
    triangles, faces = _split_faces(points, solids.faces)
    owners = solids.owners[faces]
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    # Faces fan out from their lowest index too, so this apex leaves no flat tetrahedron on them.
    apexes = np.minimum.reduceat(triangles.reshape(-1), 3 * firsts)
    volumes = _cone_volumes(points, apexes[owners], triangles)
    overlaps = _overlaps(volumes, owners)
    if (concave := overlaps[owners] > _TOLERANCE).any():
        _choose_apexes(points, triangles[concave], owners[concave], apexes, overlaps)
        volumes[concave] = _cone_volumes(points, apexes[owners[concave]], triangles[concave])
    a, b, c = triangles.T
    apex = apexes[owners]
    tetrahedra = np.column_stack([apex, a, np.where(volumes < 0, c, b), np.where(volumes < 0, b, c)])
    # A wedge that is written as a hexahedron repeats corners.
    kept = (apex != a) & (apex != b) & (apex != c) & (a != b) & (b != c) & (a != c)
    return tetrahedra[kept], owners[kept], int(np.count_nonzero(overlaps > _TOLERANCE))


def orient_faces(solids: Solids) -> Solids:
    """Orient all the faces of each solid consistently with its first one."""
    faces, owners = solids.faces, solids.owners
    tails, heads = faces.values, faces.values[_walk(faces, faces.starts + 1, np.ones_like(faces.sizes))]
    is_edge = tails != heads
    tails, heads, rows = tails[is_edge], heads[is_edge], faces.rows[is_edge]
    keys = np.stack([np.minimum(tails, heads), np.maximum(tails, heads), owners[rows]])
    order = np.lexsort(keys)
    one, other = order[0::2], order[1::2]
    if not np.array_equal(keys[:, one], keys[:, other]):
        raise DataError("the faces of a polyhedron do not close")
    # Neighbours that agree run along their edge in opposite directions.
    agree = np.where(tails[one] == tails[other], -1, 1)
    givers, takers, agree = rows[np.r_[one, other]], rows[np.r_[other, one]], np.r_[agree, agree]
    signs = (np.diff(owners, prepend=-1) > 0).astype(np.int64)
    while (reached := (signs[givers] != 0) & (signs[takers] == 0)).any():
        signs[takers[reached]] = (signs[givers] * agree)[reached]
    turned = faces.values[_walk(faces, faces.starts, np.where(signs < 0, -1, 1))]
    return Solids(Ragged(turned, faces.sizes), owners)


def _walk(faces: Ragged, firsts: Array, directions: Array) -> Array:
    """Return indices into `faces.values` that go once around each face, from `firsts` in `directions`."""
    rows = faces.rows
    starts = faces.starts[rows]
    steps = (np.arange(len(rows)) - starts) * directions[rows]
    return np.asarray(starts + (firsts[rows] - starts + steps) % faces.sizes[rows])


def _split_faces(points: Array, faces: Ragged) -> tuple[Array, Array]:
    """Triangulate faces, keeping their winding. The split ignores a face's first corner and direction."""
    values, starts, sizes = faces.values, faces.starts, faces.sizes
    is_lowest = values == np.repeat(np.minimum.reduceat(values, starts), sizes)
    lowest = np.minimum.reduceat(np.where(is_lowest, np.arange(len(values)), len(values)), starts)
    after, before = (values[starts + (lowest - starts + step) % sizes] for step in (1, -1))
    canonical = Ragged(values[_walk(faces, lowest, np.where(after > before, -1, 1))], sizes)
    corners, parents = triangulate(points, canonical)
    triangles = canonical.values[corners]
    return np.where((after > before)[parents, None], triangles[:, ::-1], triangles), parents


def _cone_volumes(points: Array, apexes: Array, triangles: Array) -> Array:
    """Return six times the signed volume of the tetrahedron from each apex to its triangle."""
    tips = points.take(apexes, axis=0).astype(np.float64)
    a, b, c = (points.take(corner, axis=0) - tips for corner in triangles.T)
    return np.asarray(np.einsum("ij,ij->i", a, np.cross(b, c)))


def _overlaps(volumes: Array, owners: Array) -> Array:
    """Return the share of each solid's volume that lies in inverted tetrahedra."""
    total, net = np.bincount(owners, np.abs(volumes)), np.abs(np.bincount(owners, volumes))
    return np.asarray((total - net) / np.where(total > 0, total, 1))


def _choose_apexes(points: Array, triangles: Array, owners: Array, apexes: Array, overlaps: Array) -> None:
    """Move the apex of each of these solids to the corner that sees most of it from inside."""
    solids, owners = np.unique(owners, return_inverse=True)
    holders, corners = np.divmod(np.unique(owners[:, None] * len(points) + triangles), len(points))
    counts = np.bincount(holders)
    ranks = runs(np.zeros_like(counts), counts)
    tried = apexes[solids]
    for rank in range(min(counts.max(), _MAX_APEXES)):
        tried[holders[ranks == rank]] = corners[ranks == rank]
        found = _overlaps(_cone_volumes(points, tried[owners], triangles), owners)
        better = found < overlaps[solids]
        apexes[solids[better]], overlaps[solids[better]] = tried[better], found[better]

"""Intersect a mesh with a plane. Each cell that is cut gives cells of one dimension less."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from mmdata.errors import DataError
from mmdata.mesh.spatial.coincident import distinct_cells, uncovered_triangles
from mmdata.mesh.tensors.fields import share_fields, take_fields, take_rows
from mmdata.mesh.tensors.inputs import float_dtype
from mmdata.mesh.tensors.interpolation import interpolate, interpolate_fields
from mmdata.mesh.tensors.mesh_tensors import MeshTensors
from mmdata.mesh.tensors.simplices import area_vectors, checked_chunks, corner_values
from mmdata.mesh.tensors.textures import is_textured, texture_colors, without_texture

# A point counts as on the plane within this many roundings of the largest coordinate. Otherwise a float32
# face at 0.1 would be missed by the plane at 0.1.
_ROUNDINGS = 4
# That must also be less than this share of its cells' size, since a boundary layer can be thinner still.
_CELL_SHARE = 0.01
# No real cell is this much thinner than it is wide.
_FLAT = 1e-12


class Plane(NamedTuple):
    """A point and a unit normal, in float64."""

    origin: Tensor
    normal: Tensor

    def distances(self, points: Tensor) -> Tensor:
        return (points.detach().double() - self.origin) @ self.normal


def bounding_box(parts: Sequence[MeshTensors]) -> tuple[Tensor, Tensor]:
    """Return the lowest and highest corner in float64. At least one part must have points."""
    clouds = [part.points.detach().to(float_dtype(part.points)) for part in parts if part.n_points]
    corners = torch.stack([corner.double() for cloud in clouds for corner in cloud.aminmax(dim=0)])
    if not corners.isfinite().all():
        raise DataError("the mesh has NaN or infinite coordinates")
    return corners.amin(0), corners.amax(0)


def section(mesh: MeshTensors, plane: Plane) -> MeshTensors:
    """Return the section, which is empty if the plane misses. There must be cells of two corners or more."""
    cell_ids, cells, distances = _cells_at(mesh, plane)
    signs, order = distances[cells].sign().sort(dim=1, stable=True)
    by_side, points = cells.gather(1, order), mesh.points.detach()
    pieces = [*_crossings(by_side, signs), *_facets(points, by_side, signs, plane)]
    rows, ends = (torch.cat(each) for each in zip(*pieces, strict=True))

    edges, corners = _shared_points(ends, mesh.n_points)
    exact = interpolate(points, edges, _weights(distances[edges]))
    facing = _facing(exact, corners, points, cells[rows], plane.normal)
    ends = torch.where((facing < 0)[:, None, None], ends.flip(1), ends)
    # Flat cells, which Delaunay meshes of grids have, give pieces without size.
    rows, ends = rows[facing != 0], ends[facing != 0]

    edges, corners = _shared_points(ends, mesh.n_points)
    weights = _weights(distances[edges])
    point_data = interpolate_fields(mesh.point_data, edges, weights)
    if is_textured(mesh):
        # A texture belongs to triangles, so the section's points take its colours.
        point_data["colors"] = _texture_at(mesh, cell_ids[rows], corners, edges, weights)
    mesh = without_texture(mesh)
    cut_points = interpolate(mesh.points, edges, weights).to(float_dtype(mesh.points))
    cell_data = take_fields(mesh.cell_data, cell_ids[rows])
    return MeshTensors(cut_points, corners, point_data, cell_data, share_fields(mesh.global_data))


def rounding_error(points: Tensor) -> float:
    """Return how far from a plane rounding alone can put these points."""
    return _relative_error(points) * float(points.detach().to(float_dtype(points)).abs().max())


def _relative_error(points: Tensor) -> float:
    return _ROUNDINGS * torch.finfo(points.dtype if points.is_floating_point() else torch.float64).eps


def _cells_at(mesh: MeshTensors, plane: Plane) -> tuple[Tensor, Tensor, Tensor]:
    """Return the ids and corners of the cells that reach the plane, and each point's distance from it."""
    distances, error = plane.distances(mesh.points), rounding_error(mesh.points)
    found = []
    for start, chunk in checked_chunks(mesh):
        lowest, highest = corner_values(distances, chunk).aminmax(dim=0)
        found.append(start + ((lowest <= error) & (highest >= -error)).nonzero()[:, 0])
    cell_ids = torch.cat(found)
    cells = take_rows(mesh.cells, cell_ids).long()
    sizes = _sizes(corner_values(mesh.points.detach(), cells), plane.normal)
    limits = (_CELL_SHARE * sizes).repeat_interleave(cells.shape[1])
    tolerances = torch.full_like(distances, error).scatter_reduce_(0, cells.flatten(), limits, "amin")
    return cell_ids, cells, distances.masked_fill(distances.abs() <= tolerances, 0)


def _sizes(corners: Tensor, normal: Tensor) -> Tensor:
    """Return each solid's height along the normal, or any other cell's width. A flat one's is infinite."""
    exact = corners.double()
    widths = (exact.amax(0) - exact.amin(0)).amax(1)
    if len(corners) <= len(normal):
        return widths.masked_fill(widths == 0, torch.inf)
    heights = (exact @ normal).amax(0) - (exact @ normal).amin(0)
    noise = _relative_error(corners) * (exact.abs() @ normal.abs()).amax(0) + _FLAT * widths
    return heights.masked_fill(heights <= noise, torch.inf)


# Pieces of a section: the row of each one's cell, and for each corner the two ends of the edge that it is on.
# A point of the mesh that lies on the plane is both ends. The ends have the shape (n_pieces, n_corners, 2).
_Pieces = tuple[Tensor, Tensor]


def _crossings(cells: Tensor, signs: Tensor) -> Iterator[_Pieces]:
    """Cut the cells that have corners on both sides. Corners come in the order below, on, above."""
    width, below, above = cells.shape[1], (signs < 0).sum(1), (signs > 0).sum(1)
    for n_below in range(1, width):
        for n_above in range(1, width - n_below + 1):
            rows = ((below == n_below) & (above == n_above)).nonzero()[:, 0]
            edges = [*product(range(n_below), range(width - n_above, width))]
            edges += [(corner, corner) for corner in range(n_below, width - n_above)]
            # Only a tetrahedron with two corners on each side has one edge more, and gives two triangles.
            for first in range(len(edges) - width + 2):
                yield rows, cells[rows][:, torch.tensor(edges[first : first + width - 1])]


def _facets(points: Tensor, cells: Tensor, signs: Tensor, plane: Plane) -> Iterator[_Pieces]:
    """Take each facet that lies in the plane once, from the cell above it if there is one."""
    width, n_on_plane = cells.shape[1], (signs == 0).sum(1)
    above, below = (((n_on_plane == width - 1) & (signs.sum(1) == side)).nonzero()[:, 0] for side in (1, -1))
    rows, facets = torch.cat([above, below]), torch.cat([cells[above, :-1], cells[below, 1:]])
    if width == 4:
        kept = uncovered_triangles(corner_values(points, facets).double(), len(above), plane.normal)
    else:
        if width == 3:
            # Triangles that lie in the plane give their outline.
            flat = (n_on_plane == 3).nonzero()[:, 0]
            sides = cells[flat][:, [[0, 1], [1, 2], [2, 0]]].flatten(0, 1)
            firsts, counts = distinct_cells(points, sides)
            outline = firsts[counts == 1]
            rows, facets = torch.cat([rows, flat[outline // 3]]), torch.cat([facets, sides[outline]])
        kept, _ = distinct_cells(points, facets)
    yield rows[kept], facets[kept, :, None].expand(-1, -1, 2)


def _shared_points(ends: Tensor, n_points: int) -> tuple[Tensor, Tensor]:
    """Return the distinct edges, each of which gives one point, and the pieces as cells of those points."""
    keys, corners = (ends[..., 0] * n_points + ends[..., 1]).unique(return_inverse=True)
    return torch.stack([keys // n_points, keys % n_points], dim=1), corners


def _weights(distances: Tensor) -> Tensor:
    """Weigh the two ends of each edge. A point on the plane gets two halves, which keep its values exact."""
    spans = distances.abs().sum(1, keepdim=True)
    return torch.where(spans > 0, distances.abs().flip(1) / spans, 0.5)


def _texture_at(
    mesh: MeshTensors, cell_ids: Tensor, pieces: Tensor, edges: Tensor, weights: Tensor
) -> Tensor:
    """Look up each point's colour in the first cell that gave it."""
    owners = cell_ids.repeat_interleave(pieces.shape[1])
    owners = torch.full_like(edges[:, 0], mesh.n_cells).scatter_reduce_(0, pieces.flatten(), owners, "amin")
    is_end = take_rows(mesh.cells, owners).long()[:, :, None] == edges[:, None]
    shares = (is_end * weights[:, None]).sum(2)
    return texture_colors(mesh, owners, shares / shares.sum(1, keepdim=True))


def _facing(points: Tensor, pieces: Tensor, cell_points: Tensor, cells: Tensor, normal: Tensor) -> Tensor:
    """Return a number for each piece: negative if it must be turned round, and zero if it has no size."""
    if pieces.shape[1] == 1:
        return points.new_ones(len(pieces))
    if pieces.shape[1] == 3:
        return area_vectors(points, pieces) @ normal
    starts, along = points[pieces[:, 0]], points[pieces[:, 1]] - points[pieces[:, 0]]
    if len(normal) == 2:
        return along[:, 1] * normal[0] - along[:, 0] * normal[1]
    # Seen from above the plane, the inside of the surface is on the left.
    left = torch.linalg.cross(normal[None], along)
    corners = corner_values(cell_points, cells).double()
    heights = corners @ normal
    is_flat = heights.amax(0) - heights.amin(0) <= 2 * rounding_error(cell_points)
    inward = torch.where(is_flat[:, None], corners.mean(0) - starts, -area_vectors(cell_points, cells))
    facing: Tensor = (left * inward).sum(1)
    # A triangle without area has no side, but its piece still joins its neighbours'.
    return torch.where(facing == 0, along.any(1).double(), facing)

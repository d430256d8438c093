"""Flatten an assembly, whose parts may each be placed many times, into one mesh."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

import numpy as np

from mmdata.errors import DataError
from mmdata.io.meshes.parsing.dtypes import narrow
from mmdata.io.meshes.parsing.geometry import Geometry, at_first_corner
from mmdata.io.meshes.parsing.instances import check_copies
from mmdata.io.meshes.source import Source
from mmdata.mesh.interop.scenes import join_fields, normal_matrices, unit_vectors
from mmdata.mesh.interop.textures import FaceTexture, join_textures, triangle_texture
from mmdata.mesh.splitting.ragged import Array, Fields, Ragged


@dataclass
class Part:
    """Triangles. `look` and `corner_data` are indexed by triangle, then corner. `look` holds any colours."""

    points: Array
    triangles: Array
    look: FaceTexture | None = None
    corner_data: Fields = field(default_factory=dict)

    def n_numbers(self) -> int:
        # A look has three channels and two coordinates for each corner.
        per_corner = 1 + sum(values.shape[2] for values in self.corner_data.values()) + 5 * bool(self.look)
        return int(self.points.size + per_corner * self.triangles.size)


@dataclass(eq=False)
class Node:
    """A part, or a group of nodes, each with the 4 x 4 matrix that places it in the group."""

    part: Part | None = None
    children: list[tuple[Array, "Node"]] = field(default_factory=list)


def flatten(root: Node, source: Source) -> Geometry:
    placed = [_instantiate(_split_color_seams(part), matrices) for part, matrices in _place_parts(root)]
    if not placed:
        raise DataError("; ".join(["holds no triangles", *source.losses[:3]]))
    offsets = np.cumsum([0, *(len(part.points) for part in placed)])
    triangles = np.concatenate(
        [part.triangles + offset for part, offset in zip(placed, offsets, strict=False)]
    )
    geometry = Geometry(
        narrow(np.concatenate([part.points for part in placed])), Ragged.from_table(triangles)
    )
    corner_data = join_fields(
        [p.corner_data for p in placed], [len(p.triangles) for p in placed], source.warn
    )
    geometry.corner_data = {name: values.reshape(triangles.size, -1) for name, values in corner_data.items()}
    if any(part.look for part in placed):
        geometry.texture = join_textures([part.look or plain_look(len(part.triangles)) for part in placed])
        geometry.point_data["colors"] = _vertex_colors(geometry.texture, triangles, len(geometry.points))
    return geometry


def plain_look(n_triangles: int) -> FaceTexture:
    return triangle_texture(None, None, np.full((n_triangles, 3, 3), 255, np.uint8))


def _place_parts(root: Node) -> list[tuple[Part, Array]]:
    """Return each part with the world matrices of its instances, unless there are too many of them."""
    parents: dict[Node, list[Node]] = {root: []}
    for node in (found := [root]):
        for _, child in node.children:
            if child not in parents:
                found.append(child)
            parents.setdefault(child, []).append(node)
    try:
        order = list(TopologicalSorter(parents).static_order())
    except CycleError:
        raise DataError("has a group that contains itself") from None
    counts = Counter({root: 1})
    for node in order[1:]:
        counts[node] = sum(counts[parent] for parent in parents[node])
    n_numbers = sum((counts[node] - 1) * node.part.n_numbers() for node in order if node.part)
    check_copies(n_numbers, counts.total() - len(counts))
    matrices: dict[Node, list[Array]] = defaultdict(list, {root: [np.eye(4)[None]]})
    for node in order:
        world = np.concatenate(matrices[node])
        for matrix, child in node.children:
            matrices[child].append(world @ matrix)
    return [(n.part, np.concatenate(matrices[n])) for n in found if n.part and len(n.part.triangles)]


def _split_color_seams(part: Part) -> Part:
    """Repeat a vertex, after the others, for each further colour that its triangles give it."""
    if part.look is None:
        return part
    corners, colors = part.triangles.reshape(-1), part.look.colors.reshape(-1, 3)
    differs = (at_first_corner(colors, corners, len(part.points))[corners] != colors).any(axis=1)
    keys = corners[differs] << 24 | colors[differs] @ np.array([1 << 16, 1 << 8, 1])
    distinct, copies = np.unique(keys, return_inverse=True)
    corners = corners.copy()
    corners[differs] = len(part.points) + copies
    points = np.concatenate([part.points, part.points[distinct >> 24]])
    return Part(points, corners.reshape(-1, 3), part.look, part.corner_data)


def _instantiate(part: Part, matrices: Array) -> Part:
    linear = matrices[:, :3, :3]
    turns, signs = normal_matrices(linear)

    def repeat(on_corners: Array) -> Array:
        # A mirror turns triangles inside out, and reversing them turns them back.
        return np.concatenate(np.stack([on_corners, on_corners[:, [0, 2, 1]]])[(signs < 0).astype(int)])

    points = part.points @ linear.transpose(0, 2, 1) + matrices[:, None, :3, 3]
    offsets = np.repeat(len(part.points) * np.arange(len(matrices)), len(part.triangles))
    corner_data = {name: repeat(values) for name, values in part.corner_data.items()}
    if "normals" in corner_data:
        turned = corner_data["normals"].reshape(len(matrices), -1, 3) @ turns.transpose(0, 2, 1)
        corner_data["normals"] = unit_vectors(turned.reshape(-1, 3)).reshape(-1, 3, 3)
    if look := part.look:
        look = FaceTexture(
            look.images, np.tile(look.image_ids, len(matrices)), repeat(look.uv), repeat(look.colors)
        )
    return Part(points.reshape(-1, 3), repeat(part.triangles) + offsets[:, None], look, corner_data)


def _vertex_colors(look: FaceTexture, triangles: Array, n_points: int) -> Array:
    corners = at_first_corner(np.arange(1, triangles.size + 1), triangles.reshape(-1), n_points) - 1
    colors = np.where(corners[:, None] < 0, np.uint8(255), look.colors.reshape(-1, 3)[corners])
    image_ids = np.where(corners < 0, -1, look.image_ids[corners // 3])
    for number, image in enumerate(look.images):
        painted = image_ids == number
        colors[painted] = image.sample(look.uv.reshape(-1, 2)[corners[painted]])
    return colors

"""Flatten an assembly, whose parts may each be placed many times, into one mesh."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from mmdata.errors import DataError
from mmdata.io.meshes.parsing.dtypes import narrow
from mmdata.io.meshes.parsing.geometry import Geometry, at_first_corner
from mmdata.io.meshes.parsing.instances import Instances, check_copies
from mmdata.io.meshes.source import Source
from mmdata.mesh.interop.scenes import join_fields
from mmdata.mesh.interop.textures import FaceTexture, join_textures, triangle_texture
from mmdata.mesh.splitting.ragged import Array, Fields, Ragged


@dataclass
class Part:
    """Triangles. `corner_data` is indexed by triangle and corner. `texture` holds plain colours too."""

    points: Array
    triangles: Array
    texture: FaceTexture | None = None
    corner_data: Fields = field(default_factory=dict)

    def n_numbers(self) -> int:
        per_corner = 1 + sum(values.shape[2] for values in self.corner_data.values())
        if self.texture:
            per_corner += 5  # Three channels and two coordinates.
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
    shifted = [replace(p, triangles=p.triangles + offset) for p, offset in zip(placed, offsets, strict=False)]
    whole = join_parts(shifted, narrow(np.concatenate([part.points for part in placed])), source)
    corner_data = {name: each.reshape(whole.triangles.size, -1) for name, each in whole.corner_data.items()}
    geometry = Geometry(whole.points, Ragged.from_table(whole.triangles), corner_data=corner_data)
    if whole.texture:
        geometry.texture = whole.texture
        geometry.point_data["colors"] = _vertex_colors(whole.texture, whole.triangles, len(whole.points))
    return geometry


def join_parts(parts: list[Part], points: Array, source: Source) -> Part:
    """Join parts whose triangles all index the same `points`."""
    counts, texture = [len(part.triangles) for part in parts], None
    if any(part.texture for part in parts):
        texture = join_textures([part.texture or white_texture(len(part.triangles)) for part in parts])
    corner_data = join_fields([part.corner_data for part in parts], counts, source.warn)
    return Part(points, np.concatenate([part.triangles for part in parts]), texture, corner_data)


def white_texture(n_triangles: int) -> FaceTexture:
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
    if part.texture is None:
        return part
    corners, colors = part.triangles.reshape(-1), part.texture.colors.reshape(-1, 3)
    differs = (at_first_corner(colors, corners, len(part.points))[corners] != colors).any(axis=1)
    keys = corners[differs] << 24 | colors[differs] @ np.array([1 << 16, 1 << 8, 1])
    distinct, copies = np.unique(keys, return_inverse=True)
    corners = corners.copy()
    corners[differs] = len(part.points) + copies
    points = np.concatenate([part.points, part.points[distinct >> 24]])
    return Part(points, corners.reshape(-1, 3), part.texture, part.corner_data)


def _instantiate(part: Part, matrices: Array) -> Part:
    instances = Instances(matrices[:, None])
    corner_data = {name: instances.corner_values(values) for name, values in part.corner_data.items()}
    if (normals := corner_data.get("normals")) is not None:
        corner_data["normals"] = instances.normals(normals.reshape(len(matrices), -1, 3)).reshape(-1, 3, 3)
    if texture := part.texture:
        uv, colors = instances.corner_values(texture.uv), instances.corner_values(texture.colors)
        texture = FaceTexture(texture.images, np.tile(texture.image_ids, len(matrices)), uv, colors)
    triangles = instances.cells(part.triangles, len(part.points))
    return Part(instances.points(part.points), triangles, texture, corner_data)


def _vertex_colors(texture: FaceTexture, triangles: Array, n_points: int) -> Array:
    corners = at_first_corner(np.arange(1, triangles.size + 1), triangles.reshape(-1), n_points) - 1
    colors = np.where(corners[:, None] < 0, np.uint8(255), texture.colors.reshape(-1, 3)[corners])
    image_ids = np.where(corners < 0, -1, texture.image_ids[corners // 3])
    for number, image in enumerate(texture.images):
        painted = image_ids == number
        colors[painted] = image.sample(texture.uv.reshape(-1, 2)[corners[painted]])
    return colors

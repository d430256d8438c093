"""Walk a glTF scene graph to find the world transform of each mesh."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain

import numpy as np

from mmdata.errors import DataError
from mmdata.io.meshes.gltf.document import Document, Json
from mmdata.io.meshes.parsing.instances import check_copies
from mmdata.mesh.interop.scenes import quaternion_matrices
from mmdata.mesh.splitting.ragged import Array

_REST = {"translation": np.zeros((1, 3)), "rotation": np.array([[0.0, 0, 0, 1]]), "scale": np.ones((1, 3))}


@dataclass
class Placement:
    """A mesh with a 4 x 4 matrix for each instance, or with `joints`, the matrices that its skin blends."""

    mesh: Json
    matrices: Array
    morph_weights: list[float]
    joints: Array | None = None


def place_meshes(document: Document) -> list[Placement]:
    """List the meshes of the default scene, depth first, with their transforms."""
    if not document.json.get("nodes"):
        meshes = document.json.get("meshes", [])
        _check_copies(document, [{"mesh": index} for index in range(len(meshes))])
        return [Placement(mesh, np.eye(4)[None], mesh.get("weights", [])) for mesh in meshes]
    nodes = document.json["nodes"]
    children = {child for node in nodes for child in node.get("children", [])}
    roots = shown_roots = sorted(set(range(len(nodes))) - children)
    if document.json.get("scenes"):
        scene = document.item("scenes", document.json.get("scene", 0))
        shown_roots = list(dict.fromkeys(scene.get("nodes", [])))
    shown = _world_matrices(document, shown_roots)
    world = _world_matrices(document, roots) | shown
    _check_copies(document, [nodes[index] for index in shown if "mesh" in nodes[index]])
    placements = [_place(document, index, world) for index in shown if "mesh" in nodes[index]]
    if hidden := len(document.json.get("meshes", [])) - len({id(place.mesh) for place in placements}):
        document.source.warn(f"left out {hidden} meshes that are not in the default scene")
    return placements


def _world_matrices(document: Document, roots: list[int]) -> dict[int, Array]:
    world: dict[int, Array] = {}
    waiting: list[tuple[int, Array]] = [(root, np.eye(4)) for root in reversed(roots)]
    while waiting:
        index, parent = waiting.pop()
        if index in world:
            raise DataError(f"node {index} has two parents, or is its own ancestor")
        node = document.item("nodes", index)
        if "matrix" in node:
            world[index] = parent @ np.array(node["matrix"], np.float64).reshape(4, 4).T
        else:
            parts = {key: np.array([node[key]], np.float64) for key in _REST if key in node}
            world[index] = parent @ _compose(parts)[0]
        waiting.extend((child, world[index]) for child in reversed(node.get("children", [])))
    return world


def _compose(parts: dict[str, Array]) -> Array:
    """Build 4 x 4 matrices from rows of translations, rotations (quaternions x, y, z, w) and scales."""
    translation, rotation, scale = (parts.get(key, rest).astype(np.float64) for key, rest in _REST.items())
    turn = quaternion_matrices(rotation)
    matrices = np.tile(np.eye(4), (max(len(translation), len(rotation), len(scale)), 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = turn * scale[:, None, :], translation
    return matrices


def _place(document: Document, index: int, world: dict[int, Array]) -> Placement:
    node = document.item("nodes", index)
    mesh = document.item("meshes", node["mesh"])
    placement = Placement(mesh, world[index][None], node.get("weights") or mesh.get("weights") or [])
    if instancing := node.get("extensions", {}).get("EXT_mesh_gpu_instancing"):
        parts = {name.lower(): document.array(i) for name, i in instancing["attributes"].items()}
        placement.matrices = world[index] @ _compose(parts)
    if "skin" in node:
        skin = document.item("skins", node["skin"])
        placement.joints = np.stack([world[joint] for joint in skin["joints"]])
        if "inverseBindMatrices" in skin:
            unbind = document.array(skin["inverseBindMatrices"]).reshape(-1, 4, 4).transpose(0, 2, 1)
            placement.joints = placement.joints @ unbind[: len(placement.joints)]
    return placement


def _check_copies(document: Document, nodes: list[Json]) -> None:
    """Count what the nodes repeat, by sharing a mesh or an accessor or by GPU instances."""
    n_nodes: Counter[int] = Counter()
    n_instances: Counter[int] = Counter()
    for node in nodes:
        instancing = node.get("extensions", {}).get("EXT_mesh_gpu_instancing", {}).get("attributes", {})
        counts = [document.item("accessors", index)["count"] for index in instancing.values()]
        n_nodes[node["mesh"]] += 1
        n_instances[node["mesh"]] += max([1, *counts])
    uses: Counter[int] = Counter()
    n_parts = 0
    for mesh, count in n_instances.items():
        primitives = document.item("meshes", mesh)["primitives"]
        n_parts += (n_nodes[mesh] - 1) * len(primitives)
        # Primitives with the same attributes share one copy of them.
        vertices = {(tuple(sorted(p["attributes"].values())), repr(p.get("targets"))) for p in primitives}
        indices = [p["indices"] for p in primitives if "indices" in p]
        for accessor in chain(indices, *(accessors for accessors, _ in vertices)):
            uses[accessor] += count
    n_numbers = sum((count - 1) * document.n_numbers(accessor) for accessor, count in uses.items())
    check_copies(n_numbers, n_instances.total() - len(n_instances), n_parts)

"""glTF 2 files, binary (.glb) and JSON (.gltf), flattened into one mesh.

Parsed here because trimesh silently ignores sparse accessors, triangle fans, the indices of lines, skins and
GPU instances, and gives zeros for compressed positions.
"""

import numpy as np

from mmdata.errors import DataError, as_data_error
from mmdata.io.meshes.gltf.document import Document
from mmdata.io.meshes.gltf.draco import decode_draco
from mmdata.io.meshes.gltf.primitives import MeshPart, read_parts
from mmdata.io.meshes.gltf.scene import Placement, place_meshes
from mmdata.io.meshes.parsing.dtypes import narrow
from mmdata.io.meshes.parsing.geometry import Geometry
from mmdata.io.meshes.parsing.instances import Instances
from mmdata.io.meshes.source import Source
from mmdata.mesh.interop.scenes import join_fields
from mmdata.mesh.interop.textures import FaceTexture, join_textures
from mmdata.mesh.splitting.ragged import Array, Fields, Ragged, check_indices

# How JSON that lacks a key, or has a value of the wrong type or shape, fails where it is used.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def read_gltf(source: Source) -> Geometry:
    with as_data_error("is not valid glTF ({kind}: {error})", _MALFORMED):
        return _join(_read_scene(Document(source)), source)


def _read_scene(document: Document) -> list[MeshPart]:
    decode_draco(document)
    known: dict[tuple[int, str], list[MeshPart]] = {}
    placed = []
    for placement in place_meshes(document):
        key = (id(placement.mesh), repr(placement.morph_weights))
        if key not in known:
            known[key] = read_parts(document, placement.mesh, placement.morph_weights)
        placed += [_instantiate(part, placement) for part in known[key]]
    if document.json.get("animations"):
        document.source.warn("kept the pose at rest and left out the animations")
    return placed


def _instantiate(part: MeshPart, placement: Placement) -> MeshPart:
    """Move every instance of a part to world coordinates."""
    matrices = placement.matrices[:, None]
    if placement.joints is not None and "JOINTS_0" in part.fields:
        matrices = _skinning_matrices(placement.joints, part.fields)[None]
    instances = Instances(matrices)
    fields = {name: np.concatenate([values] * len(matrices)) for name, values in part.fields.items()}
    if "normals" in fields and (instances.linear != np.eye(3)).any():
        fields["normals"] = instances.normals(part.fields["normals"])
    if (tangents := part.fields.get("TANGENT")) is not None:
        turned, handedness = instances.tangents(tangents[:, :3]), instances.signs * tangents[:, 3]
        fields["TANGENT"] = np.column_stack([turned, handedness.reshape(-1)]).astype(np.float32)
    cells = [instances.cells(table, len(part.points)) for table in part.cells]
    return MeshPart(instances.points(part.points), fields, cells, part.base_colors)


def _skinning_matrices(joints: Array, fields: Fields) -> Array:
    """Return each vertex's skinning matrix, which takes the place of the node's own."""
    sets = [name.removeprefix("JOINTS_") for name in fields if name.startswith("JOINTS_")]
    indices = np.column_stack([fields[f"JOINTS_{number}"] for number in sets])
    weights = np.column_stack([fields[f"WEIGHTS_{number}"] for number in sets])
    indices = np.where(weights > 0, indices, 0)
    check_indices(indices, len(joints), "joint")
    blended = sum(joints[i] * w[:, None, None] for i, w in zip(indices.T, weights.T, strict=True))
    total = weights.sum(axis=1)[:, None, None]
    return np.where(total > 0, blended / total, np.eye(4))


def _join(parts: list[MeshPart], source: Source) -> Geometry:
    if not parts:
        raise DataError("holds no vertices")
    offsets = np.cumsum([0, *(len(part.points) for part in parts)])
    tables = [table + offset for part, offset in zip(parts, offsets, strict=False) for table in part.cells]
    width = max((table.shape[1] for table in tables if len(table)), default=tables[0].shape[1])
    if lines := sum(len(table) for table in tables if 1 < table.shape[1] < width):
        source.warn(f"kept the triangles and left out {lines} line segments")
    cells = np.concatenate([table for table in tables if table.shape[1] == width])
    points = narrow(np.concatenate([part.points for part in parts]))
    fields = join_fields([part.fields for part in parts], [len(part.points) for part in parts], source.warn)
    return Geometry(points, Ragged.from_table(cells), fields, texture=_texture(parts) if width == 3 else None)


def _texture(parts: list[MeshPart]) -> FaceTexture | None:
    primitives = [pair for part in parts for pair in zip(part.base_colors, part.cells, strict=True)]
    if all(base.texture is None for base, _ in primitives):
        return None
    return join_textures([base.on_triangles(table) for base, table in primitives if table.shape[1] == 3])

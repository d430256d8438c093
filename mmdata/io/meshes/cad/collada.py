"""COLLADA files, read by pycollada.

trimesh also reads through pycollada, but passes over broken and skinned geometry without a word, covers
concave faces wrongly and repeats every vertex for each triangle.
"""

import io
from typing import Any
from urllib.parse import unquote

import numpy as np

from mmdata.errors import DataError, as_data_error
from mmdata.extras import require_extra
from mmdata.io.meshes.cad.parts import Node, Part, flatten, join_parts, white_texture
from mmdata.io.meshes.parsing.colors import scale_to_uint8
from mmdata.io.meshes.parsing.geometry import Geometry
from mmdata.io.meshes.parsing.textures import load_texture
from mmdata.io.meshes.source import Source
from mmdata.mesh.interop.textures import FaceTexture, TextureImage, triangle_texture
from mmdata.mesh.splitting.polygons import triangulate
from mmdata.mesh.splitting.ragged import Array, Fields, Ragged, check_indices


def is_collada(data: bytes) -> bool:
    return b"<COLLADA" in data[:1024]


def read_collada(source: Source) -> Geometry:
    require_extra("cad", "collada")
    if source.data.startswith(b"PK"):  # pycollada would expand it without a limit.
        raise DataError("is a zip; name the .dae file in it, as in zip://MEMBER::ARCHIVE")
    # pycollada trusts much of what a file says.
    with as_data_error("is not valid COLLADA ({kind}: {error!s:.200})"):
        document = _load(source)
        if document.scene is None:
            raise DataError(f"holds no scene{''.join(f'. {error}' for error in document.errors[:1])}")
        for error in document.errors[:5]:
            source.warn(f"left out what pycollada cannot read: {error!s:.200}")
        if document.animations:
            source.warn("kept the pose at rest and left out the animations")
        geometry = flatten(_Scene(source).group(document.scene.nodes), source)
    geometry.global_data["meters_per_unit"] = document.assetInfo.unitmeter or 1.0
    return geometry


def _load(source: Source) -> Any:
    import collada

    document = collada.Collada(io.BytesIO(source.data), ignore=[collada.DaeError])
    # pycollada drops a whole shape if it cannot read one of its materials, so those are unbound.
    unreadable = [
        (parent, binding)
        for parent in document.xmlnode.findall(".//{*}bind_material/{*}technique_common")
        for binding in parent.findall("{*}instance_material")
        if binding.get("target", "")[1:] not in document.materials
    ]
    if not unreadable:
        return document
    source.warn("left out the colours of materials that pycollada cannot read")
    for parent, binding in unreadable:
        parent.remove(binding)
    document.xmlnode.write(file := io.BytesIO())
    return collada.Collada(io.BytesIO(file.getvalue()), ignore=[collada.DaeError])


class _Scene:
    """Turns pycollada's nodes into an assembly's, each only once however often the scene uses it."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._nodes: dict[object, Node] = {}
        self._images: dict[str, TextureImage | None] = {}

    def group(self, members: list[Any]) -> Node:
        from collada import controller, scene

        children = []
        for member in members:
            if isinstance(member, scene.Node):
                if (key := id(member.children)) not in self._nodes:
                    self._nodes[key] = self.group(member.children)
                children.append((member.matrix.astype(np.float64), self._nodes[key]))
            elif isinstance(member, scene.GeometryNode):
                children.append((np.eye(4), self._geometry(member.geometry, member.materials)))
            elif isinstance(member, scene.ControllerNode):
                self._source.warn("kept the shape that skins and morphs start from, and left out their poses")
                if isinstance(skin := member.controller, controller.Skin):
                    children.append((skin.bind_shape_matrix, self._geometry(skin.geometry, member.materials)))
                else:
                    children.append((np.eye(4), self._geometry(skin.source_geometry, member.materials)))
        return Node(children=children)

    def _geometry(self, geometry: Any, bindings: list[Any]) -> Node:
        from collada.lineset import LineSet

        key = (id(geometry), *((each.symbol, id(each.target)) for each in bindings))
        if key not in self._nodes:
            if lines := sum(len(each) for each in geometry.primitives if isinstance(each, LineSet)):
                self._source.warn(f"kept the triangles and left out {lines} line segments")
            # Primitives that share their vertices make one part, so that none is repeated.
            parts: dict[int, list[Part]] = {}
            for primitive in geometry.primitives:
                if primitive.vertex is not None and not isinstance(primitive, LineSet):
                    binding = next((each for each in bindings if each.symbol == primitive.material), None)
                    parts.setdefault(id(primitive.vertex), []).append(self._primitive(primitive, binding))
            joined = (join_parts(p, p[0].points.astype(np.float64), self._source) for p in parts.values())
            self._nodes[key] = Node(children=[(np.eye(4), Node(part)) for part in joined])
        return self._nodes[key]

    def _primitive(self, primitive: Any, binding: Any) -> Part:
        from collada.polylist import Polylist

        # A row for each corner, with its index into each input.
        indices = primitive.index.reshape(-1, primitive.nindices).astype(np.int64)
        check_indices(vertices := primitive.vertex_index.reshape(-1).astype(np.int64), len(primitive.vertex))
        if isinstance(primitive, Polylist):
            if (sizes := primitive.vcounts.astype(np.int64)).sum() != len(indices) or sizes.min() < 0:
                raise DataError(f"polygons claim {sizes.sum()} corners, but list {len(indices)}")
            if n_short := np.count_nonzero(sizes < 3):
                self._source.warn(f"left out {n_short} faces with fewer than 3 corners")
            if primitive.xmlnode.find("{*}ph") is not None:
                self._source.warn("left out polygons with holes; export the model as triangles")
            corners = triangulate(primitive.vertex, Ragged(vertices, sizes))[0]
        else:
            corners = np.arange(len(indices)).reshape(-1, 3)
        # The material says which set of coordinates its image uses.
        wanted = [number for _, kind, number in (binding.inputs if binding else ()) if kind == "TEXCOORD"]
        inputs: Fields = {}
        for name, kind in (("normals", "NORMAL"), ("uv", "TEXCOORD"), ("colors", "COLOR")):
            if sets := primitive.sources.get(kind):
                offset, *_, table = next((each for each in sets if each[3] in wanted[:1]), sets[0])
                check_indices(indices[:, offset], len(table.data), kind)
                inputs[name] = table.data[indices[corners, offset], : 2 if name == "uv" else 3]
        texture = self._texture(binding, inputs.pop("colors", None), inputs.get("uv"), len(corners))
        return Part(primitive.vertex, vertices[corners], texture, inputs)

    def _texture(
        self, binding: Any, colors: Array | None, uv: Array | None, count: int
    ) -> FaceTexture | None:
        from collada.material import Map

        diffuse = binding.target.effect.diffuse if binding else None
        if isinstance(diffuse, Map):
            if uv is None:
                self._source.warn("left out a texture, for want of coordinates")
            elif image := self._image(unquote(diffuse.sampler.surface.image.path)):
                return triangle_texture(image, uv, white_texture(count).colors)
        elif colors is None and diffuse is not None:
            colors = np.broadcast_to(diffuse[:3], (count, 3, 3))
        return None if colors is None else triangle_texture(None, None, scale_to_uint8(colors, 1))

    def _image(self, name: str) -> TextureImage | None:
        if name not in self._images:
            pixels = load_texture(self._source.read_beside(name), name, self._source)
            self._images[name] = None if pixels is None else TextureImage(pixels)
        return self._images[name]

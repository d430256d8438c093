"""The base colour of a glTF primitive: its material's factor and texture, times its vertex colours."""

from dataclasses import dataclass

import numpy as np

from mmdata.io.meshes.gltf.document import Document, Json
from mmdata.io.meshes.parsing.colors import linear_to_srgb, scale_to_uint8, srgb_to_linear
from mmdata.mesh.interop.textures import FaceTexture, TextureImage, triangle_texture
from mmdata.mesh.splitting.ragged import Array, Fields
from mmdata.mesh.tensors.textures import CLAMP, MIRROR, REPEAT

_WRAPS = {33071: CLAMP, 33648: MIRROR}


@dataclass
class _Texture:
    image: TextureImage
    uv: Array
    transform: Json

    def coordinates(self, vertices: Array) -> Array:
        """Return the transformed coordinates of the vertices, with v counted from the bottom."""
        cos, sin = np.cos(self.transform.get("rotation", 0)), np.sin(self.transform.get("rotation", 0))
        scaled = self.uv[vertices] * self.transform.get("scale", 1)
        uv = scaled @ np.array([[cos, -sin], [sin, cos]]) + self.transform.get("offset", 0)
        return np.asarray(uv * [1, -1] + [0, 1])


@dataclass
class BaseColor:
    """`own` holds the RGB of each of the `n_points` vertices. It and `factor` are linear, from 0 to 1."""

    n_points: int
    own: Array | None
    factor: Array | None = None
    texture: _Texture | None = None

    def tint(self, vertices: Array) -> Array | None:
        """Return the material's linear RGB at the vertices, from 0 to 1, or None if it has no colour."""
        if self.texture is None:
            return self.factor
        sampled = srgb_to_linear(self.texture.image.sample(self.texture.coordinates(vertices)) / 255)
        return sampled if self.factor is None else sampled * self.factor

    def on_triangles(self, triangles: Array) -> FaceTexture:
        # Each instance has a copy of the vertices, after those of the one before.
        vertices = triangles % max(self.n_points, 1)
        light = np.ones((self.n_points, 3)) if self.own is None else self.own
        light = light if self.factor is None else light * self.factor
        colors = scale_to_uint8(linear_to_srgb(light), 1)[vertices]
        if self.texture is None:
            return triangle_texture(None, None, colors)
        return triangle_texture(self.texture.image, self.texture.coordinates(vertices), colors)


def base_color(
    document: Document, primitive: Json, attributes: Fields, own: Array | None, n_points: int
) -> BaseColor:
    if "material" not in primitive:
        return BaseColor(n_points, own)
    material = document.item("materials", primitive["material"])
    if older := material.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness"):
        factor, texture = older.get("diffuseFactor"), older.get("diffuseTexture")
    else:
        model = material.get("pbrMetallicRoughness", {})
        factor, texture = model.get("baseColorFactor"), model.get("baseColorTexture")
    return BaseColor(
        n_points,
        own,
        None if factor is None else np.array(factor[:3], np.float64),
        None if texture is None else _read_texture(document, texture, attributes),
    )


def _read_texture(document: Document, reference: Json, attributes: Fields) -> _Texture | None:
    texture = document.item("textures", reference["index"])
    transform = reference.get("extensions", {}).get("KHR_texture_transform", {})
    uv = attributes.get(f"TEXCOORD_{transform.get('texCoord', reference.get('texCoord', 0))}")
    image = texture.get("source", texture.get("extensions", {}).get("EXT_texture_webp", {}).get("source"))
    if uv is None or image is None:
        document.source.warn(
            f"left out texture {reference['index']}, for want of coordinates or a plain image"
        )
        return None
    if (pixels := document.image(image)) is None:
        return None
    sampler = document.item("samplers", texture["sampler"]) if "sampler" in texture else {}
    along_u, along_v = (_WRAPS.get(sampler.get(key, 0), REPEAT) for key in ("wrapS", "wrapT"))
    return _Texture(TextureImage(pixels, (along_u, along_v)), uv, transform)

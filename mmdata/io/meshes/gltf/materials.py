"""Vertex colours from the base colour of a glTF material."""

import numpy as np

from mmdata.io.meshes.gltf.document import Document, Json
from mmdata.io.meshes.textures import sample_texture
from mmdata.mesh.splitting.ragged import Array, Fields


def base_color(document: Document, index: int, attributes: Fields, used: Array) -> Array | None:
    """Return a material's RGB, from 0 to 1, at the vertices `used`, or None if it has no colour."""
    material = document.item("materials", index)
    if older := material.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness"):
        factor, texture = older.get("diffuseFactor"), older.get("diffuseTexture")
    else:
        model = material.get("pbrMetallicRoughness", {})
        factor, texture = model.get("baseColorFactor"), model.get("baseColorTexture")
    sampled = None if texture is None else _sample(document, texture, attributes, used)
    if factor is None:
        return sampled
    return np.array(factor[:3], np.float64) * (1 if sampled is None else sampled)


def _sample(document: Document, reference: Json, attributes: Fields, used: Array) -> Array | None:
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
    cos, sin = np.cos(transform.get("rotation", 0)), np.sin(transform.get("rotation", 0))
    rotation = np.array([[cos, -sin], [sin, cos]])
    uv = uv[used] * transform.get("scale", 1) @ rotation + transform.get("offset", 0)
    sampler = document.item("samplers", texture["sampler"]) if "sampler" in texture else {}
    u, v = _wrap(uv[:, 0], sampler.get("wrapS")), _wrap(uv[:, 1], sampler.get("wrapT"))
    return sample_texture(pixels, np.column_stack([u, 1 - v])) / 255


def _wrap(coordinates: Array, mode: int | None) -> Array:
    clamp_to_edge, mirrored_repeat = 33071, 33648
    if mode == clamp_to_edge:
        return coordinates.clip(0, 1)
    return 1 - np.abs(coordinates % 2 - 1) if mode == mirrored_repeat else coordinates

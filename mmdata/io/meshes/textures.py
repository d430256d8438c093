"""Load textures and sample colours from them."""

import io

import numpy as np
from PIL import Image

from mmdata.io.meshes.source import Source
from mmdata.mesh.splitting.ragged import Array

_FORMATS = ["PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF", "DDS", "PPM", "TGA"]


def load_texture(data: bytes | None, name: str, source: Source) -> Array | None:
    """Decode a texture to RGB pixels. On failure warn and return None, as the geometry is still of use."""
    if data is None:
        source.warn(f"left out the texture {name!r}, which is not beside the file")
        return None
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.mode.startswith("I;16"):
                return np.dstack([(np.asarray(image) >> 8).astype(np.uint8)] * 3)
            return np.asarray(image.convert("RGBA" if image.mode == "P" else "RGB"))[..., :3]
    except Exception:  # Pillow's decoders raise errors of many kinds.
        source.warn(f"left out the texture {name!r}, which is not a readable image")
        return None


def sample_texture(pixels: Array, uv: Array) -> Array:
    """Sample the nearest pixels of a repeating texture, with (0, 0) at its bottom left."""
    uv = np.nan_to_num(uv, posinf=0, neginf=0)
    # A coordinate of exactly 1 means the far edge, not the start of the next repeat.
    uv = np.where(uv == 1, 1, uv % 1)
    height, width = pixels.shape[:2]
    columns = np.minimum((uv[:, 0] * width).astype(np.int64), width - 1)
    rows = np.minimum(((1 - uv[:, 1]) * height).astype(np.int64), height - 1)
    return np.asarray(pixels[rows, columns])


def has_varied_colors(colors: Array | None) -> bool:
    """Whether the vertex colours vary. Editors save one plain colour beside a texture."""
    return colors is not None and bool((colors != colors[:1]).any())

"""Load the image of a texture."""

import io

from mmdata.errors import Code, DataError
from mmdata.io.image_files import decode_image, decoding
from mmdata.io.meshes.source import Source
from mmdata.mesh.interop.textures import rgb_pixels
from mmdata.mesh.splitting.ragged import Array

_FORMATS = ["PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF", "DDS", "PPM", "TGA"]


def load_texture(data: bytes | None, name: str, source: Source) -> Array | None:
    """Decode a texture to RGB pixels. On failure warn and return None, as the geometry is still of use."""
    if data is None:
        source.warn(f"left out the texture {name!r}, which is not beside the file")
        return None
    try:
        with decoding():
            image = decode_image(io.BytesIO(data), _FORMATS)
            return rgb_pixels(image, lambda doubt: source.warn(f"the texture {name!r}: {doubt}"))
    except DataError as error:
        if error.code == Code.OVER_LIMIT:
            raise
        source.warn(f"left out the texture {name!r}, which is not a readable image")
        return None

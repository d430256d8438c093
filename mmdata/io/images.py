"""Images as a viewer shows them: upright, RGB, 8 bits."""

import io
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from mmdata.errors import Code, DataError, located
from mmdata.io.url_paths import StorageOptions, Url, is_url, local_path, url_name
from mmdata.io.urls import read_url

ImageSource = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

# Pillow's decoders report damage through all of these.
DECODE_ERRORS = (OSError, ValueError, SyntaxError, EOFError, IndexError, TypeError)


def load_image(image_loc: ImageSource, *, storage_options: Mapping[str, Any] | None = None) -> Image.Image:
    """Decode a path, a URL, a file's bytes, a PIL image or an array into an upright RGB image.

    Transparency is laid on white, 16-bit values are scaled to 8, and an animation gives its first frame.
    `PIL.Image.MAX_IMAGE_PIXELS` limits the size. `storage_options` are fsspec's, for a URL such as s3://.
    """
    file = image_loc if isinstance(image_loc, str | os.PathLike) else None
    if isinstance(image_loc, str) and is_url(image_loc):
        file, image_loc = url_name(image_loc), read_url(Url(image_loc, StorageOptions(storage_options)))
    with located(file=file, code=Code.BAD_IMAGE):
        try:
            return _decode(image_loc)
        except DataError:
            raise
        except FileNotFoundError:
            raise DataError("there is no such image file", code=Code.MISSING_FILE) from None
        except UnidentifiedImageError:
            raise DataError(Code.UNKNOWN_IMAGE_FORMAT.cause, code=Code.UNKNOWN_IMAGE_FORMAT) from None
        except Image.DecompressionBombError as error:
            raise DataError(f"{error} Raise PIL.Image.MAX_IMAGE_PIXELS to allow it.") from None
        except DECODE_ERRORS as error:
            raise DataError(f"cannot read the image: {error}") from error


def _decode(source: ImageSource) -> Image.Image:
    if isinstance(source, Image.Image):
        return _upright_rgb(source)
    if isinstance(source, np.ndarray):
        if source.dtype not in (np.uint8, np.uint16):
            raise DataError(f"an image array must be uint8 or uint16, not {source.dtype}")
        return _upright_rgb(Image.fromarray(source))
    with Image.open(io.BytesIO(source) if isinstance(source, bytes) else local_path(source)) as image:
        image.load()
        if is_upright_rgb(image) and not image.readonly:
            # A plain image over the same pixels. Nobody else holds them, and a copy costs a fifth of a JPEG.
            return image._new(image.im)
        return _upright_rgb(image)


def is_upright_rgb(image: object) -> bool:
    """Whether the image is already upright RGB, so that `load_image` would only copy it."""
    if not isinstance(image, Image.Image) or image.mode != "RGB" or image.has_transparency_data:
        return False
    return bool(image.getexif().get(ExifTags.Base.Orientation, 1) == 1)


def _upright_rgb(image: Image.Image) -> Image.Image:
    # This makes a decoded copy and removes the orientation tag, so a second pass turns nothing.
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":
        image = _to_8_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_8_bits(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    white = 1 if image.mode == "F" else 65535
    if not (values.min() >= 0 and values.max() <= white):
        raise DataError(
            f"the image's values run from {values.min()} to {values.max()}, outside 0 to {white}, "
            "so its brightness is not defined: scale it to 8 or 16 bits"
        )
    grey = Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey

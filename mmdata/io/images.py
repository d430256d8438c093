"""Images as a viewer shows them: upright, sRGB, 8 bits."""

import io
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from mmdata.color_profiles import to_srgb
from mmdata.errors import Code, DataError, located
from mmdata.io.image_files import decode_image, decoding
from mmdata.io.url_paths import StorageOptions, Url, is_url, local_path, url_name
from mmdata.io.urls import read_url

ImageSource = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

# By EXIF orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Where Pillow looks for an orientation.
_EXIF_KEYS = ("exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp")


def load_image(image_loc: ImageSource, *, storage_options: Mapping[str, Any] | None = None) -> Image.Image:
    """Decode a path, a URL, a file's bytes, a PIL image or an array into an upright sRGB image.

    A colour profile is applied, transparency is laid on white, 16-bit values are scaled to 8, and an
    animation gives its first frame. A file may be compressed, or be named as "zip://a.png::images.zip".
    `PIL.Image.MAX_IMAGE_PIXELS` limits the size. `storage_options` are fsspec's, for a URL such as s3://.
    """
    file = os.fspath(image_loc) if isinstance(image_loc, str | os.PathLike) else None
    if isinstance(image_loc, str) and is_url(image_loc):
        with located(code=Code.BAD_IMAGE):
            file, image_loc = url_name(image_loc), read_url(Url(image_loc, StorageOptions(storage_options)))
    doubts: list[str] = []
    with located(file=file, code=Code.BAD_IMAGE), decoding():
        stored = _stored(image_loc)
        image = _flat_srgb(upright(stored, doubts.append), doubts.append)
        if image is stored:
            image = image.copy() if image is image_loc or image.readonly else _without_copy(image)
    # A second pass must change nothing.
    image.info.pop("icc_profile", None)
    for doubt in doubts:
        warnings.warn(f"{file or 'an image'}: {doubt}", stacklevel=2)
    return image


def _without_copy(image: Image.Image) -> Image.Image:
    """Return a plain image over the pixels of a file's. Copying a large JPEG adds a third to its decoding."""
    plain = Image.new(image.mode, image.size, None)
    plain.im, plain.info = image.im, image.info
    return plain


def is_upright_rgb(image: object) -> bool:
    """Whether the image is already upright sRGB, so that `load_image` would only copy it."""
    if not isinstance(image, Image.Image) or image.mode != "RGB" or image.has_transparency_data:
        return False
    # Asking for the EXIF may decode the image, and Pillow reports damage only the first time.
    with decoding():
        image.load()
    return not image.info.get("icc_profile") and _orientation(image) in (0, 1)


def upright(image: Image.Image, warn: Callable[[str], None]) -> Image.Image:
    """Return the image itself if it is upright, or else a turned copy without the EXIF that said so.

    `ImageOps.exif_transpose` would write all other tags back, and fail on any that is sloppy.
    """
    if (orientation := _orientation(image)) in (0, 1):
        return image
    if orientation is None:
        warn("its EXIF orientation cannot be read, so it is not turned")
    turned = image.copy() if orientation is None else image.transpose(_TURNS[orientation])
    turned.info = {key: value for key, value in image.info.items() if key not in _EXIF_KEYS}
    return turned


def _orientation(image: Image.Image) -> int | None:
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
        # Some writers give it the type of a byte or a text.
        number = ord(value) if isinstance(value, bytes) else int(value)
    except Exception:  # Damaged EXIF raises errors of many kinds.
        return None
    return number if 0 <= number <= 8 else None


def _stored(source: ImageSource) -> Image.Image:
    if isinstance(source, Image.Image):
        source.load()
        return source
    if isinstance(source, np.ndarray):
        if source.dtype not in (np.uint8, np.uint16):
            raise DataError(f"an image array must be uint8 or uint16, not {source.dtype}")
        return Image.fromarray(source)
    with io.BytesIO(source) if isinstance(source, bytes) else local_path(source).open("rb") as file:
        return decode_image(file)


def _flat_srgb(image: Image.Image, warn: Callable[[str], None]) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        image = _to_8_bits(image)
    image = to_srgb(image, warn)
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
    grey.info["icc_profile"] = image.info.get("icc_profile")
    return grey

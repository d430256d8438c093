"""Convert colours to the uint8 sRGB that all readers return."""

import numpy as np

from mmdata.io.meshes.parsing.text import Lines
from mmdata.mesh.splitting.ragged import Array, Fields


def scale_to_uint8(levels: Array, white: float) -> Array:
    return np.asarray(np.rint(np.nan_to_num(levels * (255 / white)).clip(0, 255)), dtype=np.uint8)


def linear_to_srgb(light: Array) -> Array:
    """Encode linear light, from 0 to 1, as images and screens do."""
    light = np.clip(light, 0, 1)
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def srgb_to_linear(levels: Array) -> Array:
    return np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)


def color_fields(channels: Array, white: float | None = None) -> Fields:
    """Return uint8 `colors` from the first three channels, and `alpha` from a fourth."""
    fields = {"colors": to_uint8_colors(channels[:, :3], white)}
    if channels.shape[1] > 3:
        # Some writers give alpha from 0 to 1 beside colours from 0 to 255.
        fields["alpha"] = to_uint8_colors(channels[:, 3], white)
    return fields


def to_uint8_colors(channels: Array, white: float | None = None) -> Array:
    """Scale colours to uint8. Without `white`, guess whether their scale ends at 1, 255 or 65,535."""
    return scale_to_uint8(channels, white or (255 if channels.dtype == np.uint8 else _guess_white(channels)))


def trailing_colors(lines: Lines, starts: Array, sizes: Array) -> Fields:
    """Read the three or four numbers that end some lines as colours. Other lines get opaque white."""
    fields: Fields = {}
    for width in (3, 4):
        if (chosen := sizes == width).any():
            for name, values in color_fields(lines.numbers(starts[chosen, None] + np.arange(width))).items():
                white = np.full((len(starts), *values.shape[1:]), 255, np.uint8)
                fields.setdefault(name, white)[chosen] = values
    return fields


def has_varied_colors(colors: Array | None) -> bool:
    """Whether the vertex colours vary. Editors save one plain colour beside a texture."""
    return colors is not None and bool((colors != colors[:1]).any())


def _guess_white(channels: Array) -> int:
    # Lighting and rounding push colours a little past the end of their scale.
    brightest = np.nan_to_num(channels).max(initial=0)
    return 1 if brightest < 2 else 255 if brightest < 512 else 65535

"""Draw axes, colour bars and labels over a rendered image, in proportion to its size."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mmdata.mesh.rendering.paint import ramp_colors
from mmdata.mesh.tensors.arrays import Array

_AXIS_COLORS = {"x": (205, 30, 30), "y": (10, 135, 40), "z": (30, 80, 225)}
# As shares of the picture's width.
_TEXT_HEIGHT = 0.065
_AXIS_LENGTH = 0.085
_MARGIN = 0.02


def mark_axes(image: Image.Image, view: Array, background: Sequence[int]) -> None:
    """Draw the axes in the lower left corner. One that points at the camera or away from it is left out."""
    length, draw = _AXIS_LENGTH * image.width, ImageDraw.Draw(image)
    shown = {
        name: way for name, way in zip(_AXIS_COLORS, view[:2].T, strict=True) if np.linalg.norm(way) > 0.1
    }
    gap = 0.55 * _TEXT_HEIGHT * image.width
    labels = {name: way * (length + gap / np.linalg.norm(way)) for name, way in shown.items()}
    reach = np.array([(0, 0), *labels.values()])
    origin = np.array([1.3 * gap - reach[:, 0].min(), image.height - 1.3 * gap - reach[:, 1].max()])
    ends = {name: [*origin.tolist(), *(origin + length * way).tolist()] for name, way in shown.items()}
    width = max(1, round(image.width / 130))
    for line in ends.values():
        draw.line(line, tuple(background), 2 * width)
    for name, line in ends.items():
        draw.line(line, _AXIS_COLORS[name], width)
        _write(image, origin + labels[name], name, "mm", background, _AXIS_COLORS[name])


def mark_colorbar(image: Image.Image, value_range: Sequence[float], background: Sequence[int]) -> None:
    """Draw the colour scale along the right half of the lower edge, with its end values above it."""
    width, height = max(2, round(0.5 * image.width)), max(1, round(0.025 * image.height))
    right, bottom = round((1 - _MARGIN) * image.width), round((1 - _MARGIN / 2) * image.height)
    left, top, rim = right - width, bottom - height, max(1, height // 4)
    image.paste(tuple(background), (left - rim, top - rim, right + rim, bottom + rim))
    image.paste(Image.fromarray(np.repeat(ramp_colors(width)[None], height, axis=0)), (left, top))
    lowest, highest = distinct_labels(*value_range)
    draw = ImageDraw.Draw(image)
    # Long labels spread to the left rather than run into each other.
    start = min(left, right - _font(image).getlength(f"{lowest}   {highest}"))
    for x, text, anchor in ((start, lowest, "ls"), (right, highest, "rs")):
        # A rim alone would let a minus sign pass for a part of the mesh.
        box = draw.textbbox((x, top - 2 * rim), text, _font(image), anchor, stroke_width=2 * rim)
        draw.rectangle(box, tuple(background))
        _write(image, (x, top - 2 * rim), text, anchor, background)


def mark_label(image: Image.Image, text: str, background: Sequence[int]) -> None:
    """Write in the upper left corner. The font has little beyond ASCII, so this is not for users' text."""
    _write(image, (_MARGIN * image.width, _MARGIN * image.height / 2), text, "la", background)


def distinct_labels(lowest: float, highest: float) -> tuple[str, str]:
    """Write the ends of a range with enough digits to show its width, as 101,320 to 101,330 Pa needs."""
    ends = np.array([lowest, highest])
    for digits in range(3, 18):
        labels = [float(f"{value:.{digits}g}") for value in ends]
        if np.abs(labels - ends).max() <= 0.01 * (highest - lowest):
            break
    return f"{labels[0]:.{max(digits, 6)}g}", f"{labels[1]:.{max(digits, 6)}g}"


def _font(image: Image.Image) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(max(4, round(_TEXT_HEIGHT * image.width)))


def _write(
    image: Image.Image,
    place: Sequence[float] | Array,
    text: str,
    anchor: str,
    background: Sequence[int],
    color: tuple[int, int, int] | None = None,
) -> None:
    """Write text with a rim of the background's colour, so that it can be read over the mesh."""
    ink = color or ((30, 35, 45) if sum(background) > 380 else (240, 240, 240))
    ImageDraw.Draw(image).text(
        (float(place[0]), float(place[1])),
        text,
        ink,
        _font(image),
        anchor,
        stroke_width=round(image.width / 130),
        stroke_fill=tuple(background),
    )

"""Choose the colour of each point or cell in a rendered image."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmdata.errors import Code, DataError, suggest
from mmdata.mesh.tensors.arrays import Array
from mmdata.mesh.tensors.mesh_tensors import MeshTensors
from mmdata.mesh.tensors.named_fields import Field, without_place
from mmdata.mesh.tensors.row_fields import as_scalars, find_row_fields, row_fields
from mmdata.mesh.tensors.textures import is_textured

PLAIN = (176, 186, 200)
NAN_COLOR = (255, 0, 255)
# Shading changes brightness, so the value is told by hue.
RAMP = ((40, 70, 230), (30, 190, 230), (70, 205, 90), (250, 220, 50), (230, 45, 35))

_LEVELS = np.linspace(0, len(RAMP) - 1, 257)
_RAMP_COLORS = np.stack([np.interp(_LEVELS, range(len(RAMP)), channel) for channel in np.transpose(RAMP)], 1)
_PALETTE = np.vstack([_RAMP_COLORS, NAN_COLOR])
_NO_PALETTE = np.empty((0, 3))


class Paint(NamedTuple):
    """A part's colours, as the rasterizing kernels take them."""

    paint: Array
    per_cell: bool
    palette: Array
    # If so, the part's texture gives the colours, pixel by pixel.
    is_texture: bool = False


def own_colors(part: MeshTensors) -> Paint:
    """Colour a part by its texture, or else its point `colors`, or else its cell `colors`, or else grey."""
    if is_textured(part):
        return _plain(part)._replace(is_texture=True)
    if (field := _find(part, "colors")) is None:
        return _plain(part)
    colors = _columns(field)
    if colors.shape[1] not in (1, 3, 4):
        raise DataError(f"{field.name!r} must have 1, 3 or 4 channels to be drawn, not {colors.shape[1]}")
    colors = np.nan_to_num(colors[:, :3]) * np.ones(3)
    # Lighting and rounding push colours a little past the end of their scale.
    if field.value.is_floating_point() and colors.max(initial=0) < 2:
        colors *= 255
    # Scanners write 16-bit colours, and some put 8-bit ones in that type.
    elif field.value.dtype == torch.uint16 and colors.max(initial=0) > 255:
        colors /= 257
    return Paint(np.ascontiguousarray(colors.clip(0, 255), np.float32), field.is_on_cells, _NO_PALETTE)


def require_field(parts: Sequence[MeshTensors], name: str) -> None:
    if all(_find(part, name) is None for part in parts):
        known = {without_place(field.name): None for part in parts for field in row_fields(part)}
        raise DataError(
            f"the mesh has no point or cell field {name!r}. {suggest(name, known)}", code=Code.MISSING_FIELD
        )


def field_values(part: MeshTensors, name: str) -> Array:
    """Return a value or a vector's length for each point or cell, or nothing if the part lacks the field."""
    return np.empty(0) if (field := _find(part, name)) is None else _scalars(field)


def field_range(parts: Sequence[MeshTensors], name: str) -> tuple[float, float]:
    """Return the default ends of the colour scale: the field's lowest finite value and its highest."""
    return _finite_range(np.concatenate([np.empty(0), *(field_values(part, name) for part in parts)]))


def field_colors(part: MeshTensors, name: str, value_range: Sequence[float]) -> Paint:
    """Colour a part by a field, or grey if it lacks the field."""
    if (field := _find(part, name)) is None:
        return _plain(part)
    lowest, highest = value_range
    levels = ((_scalars(field) - lowest) / (highest - lowest)).clip(0, 1)[:, None].astype(np.float32)
    return Paint(levels, field.is_on_cells, _PALETTE)


def ramp_colors(n: int) -> Array:
    """Return `n` evenly spaced colours of the scale, from its lowest value to its highest."""
    return np.asarray(_RAMP_COLORS[np.linspace(0, len(_LEVELS) - 1, n).round().astype(int)].round(), np.uint8)


def _plain(part: MeshTensors) -> Paint:
    return Paint(np.tile(np.array(PLAIN, np.float32), (part.n_points, 1)), False, _NO_PALETTE)


def _find(part: MeshTensors, name: str) -> Field | None:
    return next(iter(find_row_fields(part, name)), None)


def _real_values(field: Field) -> Tensor:
    if not isinstance(field.value, Tensor) or field.value.is_complex():
        raise DataError(f"the field {field.name!r} cannot be drawn: it does not hold real numbers")
    return field.value


def _columns(field: Field) -> Array:
    values = _real_values(field).double().numpy(force=True)
    return values.reshape(len(values), math.prod(field.components))


def _scalars(field: Field) -> Array:
    return as_scalars(_real_values(field)).numpy(force=True)


def _finite_range(values: Array) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    lowest, highest = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    # A constant gets the middle of the scale.
    margin = max(1.0, abs(lowest)) if lowest == highest else 0
    return lowest - margin, highest + margin

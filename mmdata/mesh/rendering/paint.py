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
from mmdata.mesh.tensors.named_fields import Field, named_leaves, without_place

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


def own_colors(part: MeshTensors) -> Paint:
    """Colour a part by its point `colors`, or else its cell `colors`, or else grey."""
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
    return Paint(np.ascontiguousarray(colors.clip(0, 255), np.float32), _is_on_cells(field), _NO_PALETTE)


def field_colors(parts: Sequence[MeshTensors], name: str, value_range: Sequence[float] | None) -> list[Paint]:
    """Colour all parts by a field on one scale, by default from its lowest finite value to its highest."""
    fields = [_find(part, name) for part in parts]
    if all(field is None for field in fields):
        known = {without_place(f.name): None for part in parts for f in _row_fields(part)}
        raise DataError(
            f"the mesh has no point or cell field {name!r}. {suggest(name, known)}", code=Code.MISSING_FIELD
        )
    values = [np.empty(0) if field is None else _magnitudes(field) for field in fields]
    lowest, highest = value_range or _finite_range(np.concatenate(values))
    paints = []
    for part, field, value in zip(parts, fields, values, strict=True):
        levels = ((value - lowest) / (highest - lowest)).clip(0, 1)[:, None].astype(np.float32)
        paints.append(_plain(part) if field is None else Paint(levels, _is_on_cells(field), _PALETTE))
    return paints


def _plain(part: MeshTensors) -> Paint:
    return Paint(np.tile(np.array(PLAIN, np.float32), (part.n_points, 1)), False, _NO_PALETTE)


def _row_fields(part: MeshTensors) -> list[Field]:
    return [*named_leaves(part.point_data, "point_data"), *named_leaves(part.cell_data, "cell_data")]


def _find(part: MeshTensors, name: str) -> Field | None:
    fields = (field for field in _row_fields(part) if part.n_cells or not _is_on_cells(field))
    return next((field for field in fields if name in (field.name, without_place(field.name))), None)


def _is_on_cells(field: Field) -> bool:
    return field.name.startswith("cell_data.")


def _columns(field: Field) -> Array:
    value = field.value
    if not isinstance(value, Tensor) or value.is_complex():
        raise DataError(f"the field {field.name!r} cannot be drawn: it does not hold real numbers")
    return value.to(torch.float64).numpy(force=True).reshape(len(value), math.prod(field.components))


def _magnitudes(field: Field) -> Array:
    columns = _columns(field)
    return columns[:, 0] if columns.shape[1] == 1 else np.asarray(np.linalg.norm(columns, axis=1))


def _finite_range(values: Array) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    lowest, highest = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    # A constant gets the middle of the scale.
    margin = max(1.0, abs(lowest)) if lowest == highest else 0
    return lowest - margin, highest + margin

"""A note in a VTK dataset's field data on what VTK's flat arrays lose: nesting, shapes and some dtypes."""

import json
import math
from typing import Any

import numpy as np
from tensordict import TensorDict

from mmdata.errors import DataError
from mmdata.mesh.interop.arrays import MeshArrays
from mmdata.mesh.tensors.named_fields import PLACES

LAYOUT = "mmdata:layout"
_CHANGED_DTYPES = ("bool", "float16", "uint16", "uint32", "uint64")


def layout_note(fields: dict[str, Any], original: TensorDict, place: str) -> dict[str, Any]:
    """Describe those of the flattened `fields` of `original` that would come back in another form."""
    keys = (key if isinstance(key, tuple) else (key,) for key in original.keys(include_nested=True))
    paths = {"/".join(key): key for key in keys}
    notes = {}
    for name, values in fields.items():
        array, path = np.asarray(values), paths[name]
        is_plain = array.ndim == 1 or (array.ndim == 2 and array.shape[1] > 1)
        if len(path) > 1 or not is_plain or array.dtype.name in _CHANGED_DTYPES:
            dtype = array.dtype.name if array.dtype.name in _CHANGED_DTYPES else None
            notes[name] = [path, array.shape[1:] if array.ndim else None, dtype]
    return {place: notes} if notes else {}


def restore_layout(mesh: MeshArrays) -> MeshArrays:
    """Apply and remove the note, if there is one. What was edited since, and no longer fits it, is kept."""
    if LAYOUT not in mesh.global_data:
        return mesh
    places = {place: dict(getattr(mesh, place)) for place in PLACES}
    try:
        note = json.loads(places["global_data"].pop(LAYOUT)[0])
        for place, fields in places.items():
            for name, form in note.get(place, {}).items():
                if name in fields:
                    _restore_field(fields, name, *form)
        points, dimensions = mesh.points, note.get("dimensions", 3)
        if dimensions < 3 and not points[:, dimensions:].any():
            points = points[:, :dimensions].copy()
    except (ValueError, TypeError, AttributeError, IndexError):
        raise DataError(f"its field {LAYOUT!r} is damaged; remove it") from None
    return MeshArrays(points, mesh.cells, **places)


def _restore_field(
    fields: dict[str, Any], name: str, path: list[str], row_shape: list[int] | None, dtype: str | None
) -> None:
    values = fields.pop(name)
    if dtype in _CHANGED_DTYPES and np.array_equal(values.astype(dtype), values, equal_nan=True):
        values = values.astype(dtype)
    if row_shape is None:
        values = values.reshape(()) if values.size == 1 else values
    elif math.prod(row_shape) == math.prod(values.shape[1:]):
        values = values.reshape(len(values), *row_shape)
    for group in path[:-1]:
        fields = fields.setdefault(group, {})
    fields[path[-1]] = values

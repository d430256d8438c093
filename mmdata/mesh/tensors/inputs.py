"""Check what a Mesh is given and turn it into tensors. A tensor's values are never read."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from tensordict import (
    NonTensorData,
    NonTensorDataBase,
    NonTensorStack,
    TensorDict,
    TensorDictBase,
    is_tensorclass,
)
from torch import Tensor

from mmdata.errors import DataError
from mmdata.garbage import without_collection
from mmdata.mesh.tensors.fields import unchecked_fields
from mmdata.mesh.tensors.precision import warn_if_float32_blurs

MAX_CORNERS = 4


def as_points(points: Any) -> Tensor:
    tensor = _as_table(points, "points", torch.get_default_dtype())
    if tensor.dtype == torch.bool or tensor.is_complex():
        raise DataError(f"points must be real numbers, not {tensor.dtype}")
    if tensor.ndim != 2 or tensor.shape[1] == 0:
        raise DataError(f"points must have shape (n_points, n_dimensions), not {tuple(tensor.shape)}")
    if not _is_plain_python(points):
        return tensor
    if torch.get_default_dtype() == torch.float32:
        exact = torch.from_numpy(np.array(points, np.float64))
        warn_if_float32_blurs(
            [exact], "Give Mesh a float64 array, as numpy.array(points), in place of a list"
        )
    return tensor.to(torch.get_default_dtype())


def as_cells(cells: Any, device: torch.device) -> Tensor:
    if cells is None:
        return torch.empty((0, 3), dtype=torch.int64, device=device)
    tensor = _as_table(cells, "cells", torch.int64)
    if not is_integer(tensor):
        raise DataError(f"cells must be integers, not {tensor.dtype}")
    if tensor.ndim != 2 or not 1 <= tensor.shape[1] <= MAX_CORNERS:
        raise DataError(
            f"cells must have shape (n_cells, n_corners) with 1 to {MAX_CORNERS} corners, not "
            f"{tuple(tensor.shape)}. Split other shapes into segments, triangles or tetrahedra"
        )
    return _on_device(tensor, cells, device, "cells")


def as_fields(fields: Any, batch_size: tuple[int, ...], device: torch.device, name: str) -> TensorDict:
    """Check fields and share them in a new TensorDict. `batch_size` is (n_rows,), or () for global data."""
    if fields is None:
        fields = {}
    elif is_tensorclass(fields):
        fields = fields.to_tensordict(retain_none=True)
    if not isinstance(fields, Mapping | TensorDictBase):
        raise DataError(f"{name} must be a dict or a TensorDict, not {type(fields).__name__}")
    values = {}
    for key, value in fields.items():
        if not isinstance(key, str):
            raise DataError(f"the field names in {name} must be strings, not {key!r}")
        values[key] = _as_field(value, batch_size, device, f"{name}[{key!r}]")
    return unchecked_fields(values, batch_size)


def as_integers(values: Any, name: str) -> Tensor:
    """Convert `values` to a flat int32 or int64 tensor."""
    tensor = torch.empty(0, dtype=torch.int64) if _is_empty_list(values) else tensor_or_none(values)
    if tensor is None or tensor.ndim != 1 or not is_integer(tensor):
        raise DataError(f"{name} must be a flat list, array or tensor of integers")
    return tensor if tensor.dtype == torch.int32 else tensor.long()


def is_integer(tensor: Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool)


def float_dtype(values: Tensor) -> torch.dtype:
    """Return the dtype for the result of moving or scaling `values`."""
    return values.dtype if values.is_floating_point() or values.is_complex() else torch.get_default_dtype()


def tensor_or_none(value: Any) -> Tensor | None:
    """Convert a regular array of numbers to a tensor, sharing memory if possible. Otherwise return None."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, list | tuple) and value and all(isinstance(row, Tensor) for row in value):
        return torch.stack(value) if len({row.shape for row in value}) == 1 else None
    if not isinstance(value, np.ndarray | np.generic | list | tuple | range | int | float | complex):
        return None
    if _has_masked_values(value):
        return None
    try:
        array = np.asanyarray(value)
        tensor = torch.from_numpy(array if _can_share(array) else _native_copy(array))
    except (TypeError, ValueError):
        return None
    if tensor.is_floating_point() and _is_plain_python(value):
        return tensor.to(torch.get_default_dtype())
    return tensor


def _has_masked_values(value: Any) -> bool:
    """Whether `value` has masked entries, which a tensor would show as ordinary values."""
    return isinstance(value, np.ma.MaskedArray) and bool(np.any(value.mask))


def _can_share(array: np.ndarray[Any, Any]) -> bool:
    # A read-only file stays mapped, because a copy would read all of it.
    if not (array.flags.writeable or isinstance(array, np.memmap)):
        return False
    whole_steps = all(step >= 0 and step % max(array.itemsize, 1) == 0 for step in array.strides)
    return whole_steps and array.dtype.isnative and array.flags.aligned


def _native_copy(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return np.array(array, dtype=array.dtype.newbyteorder("="), order="C")


def _is_plain_python(value: Any) -> bool:
    """Whether `value` is made of Python numbers, which bring no dtype to keep."""
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return not isinstance(value, Tensor | np.ndarray | np.generic)


def _is_empty_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and not value


def _as_table(value: Any, name: str, dtype_if_empty: torch.dtype) -> Tensor:
    if _is_empty_list(value):
        return torch.empty((0, 3), dtype=dtype_if_empty)
    tensor = tensor_or_none(value)
    if tensor is None:
        raise DataError(f"{name} must be rows of numbers, all of one length; got a {type(value).__name__}")
    _require_dense(tensor, name)
    return tensor


def _require_dense(tensor: Tensor, name: str) -> None:
    if tensor.is_nested or tensor.layout != torch.strided:
        raise DataError(f"{name} must be a dense tensor, not a nested or sparse one")


def _on_device(tensor: Tensor, given: Any, device: torch.device, name: str) -> Tensor:
    if tensor.device == device:
        return tensor
    if isinstance(given, Tensor):
        raise DataError(f"{name} is on {tensor.device}, but the points are on {device}")
    return tensor.to(device)


def _as_field(value: Any, batch_size: tuple[int, ...], device: torch.device, name: str) -> Any:
    if (tensor := tensor_or_none(value)) is not None:
        if batch_size:
            _require_dense(tensor, name)
            _require_rows(tensor.shape, batch_size, name)
        return _on_device(tensor, value, device, name)
    if _has_masked_values(value):
        raise DataError(f"{name} has masked values. Say what they stand for, as with .filled(numpy.nan)")
    if isinstance(value, NonTensorDataBase):
        return NonTensorData(data=value.data, batch_size=batch_size)
    if isinstance(value, NonTensorStack) or is_tensorclass(value):
        _require_rows(value.batch_size, batch_size, name)
        return value
    if isinstance(value, TensorDictBase) and value.batch_size[: len(batch_size)] == batch_size:
        return as_fields(value, tuple(value.batch_size), device, name)
    if isinstance(value, Mapping | TensorDictBase):
        return as_fields(value, batch_size, device, name)
    return _as_non_tensor(value, batch_size, name)


def _as_non_tensor(value: Any, batch_size: tuple[int, ...], name: str) -> Any:
    """Wrap Python objects as a field. A list gives a value for each row, and anything else one for all."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if not (batch_size and isinstance(value, list | tuple)):
        return NonTensorData(data=value, batch_size=batch_size)
    _require_rows((len(value),), batch_size, name)
    with without_collection():
        # The stack wraps plain strings several times faster itself.
        if len(batch_size) == 1 and set(map(type, value)) == {str}:
            return NonTensorStack(*value)
        return NonTensorStack(*(NonTensorData(data=row, batch_size=batch_size[1:]) for row in value))


def _require_rows(shape: tuple[int, ...], batch_size: tuple[int, ...], name: str) -> None:
    if shape[: len(batch_size)] != batch_size:
        raise DataError(f"{name} must have {batch_size[0]} rows, but its shape is {tuple(shape)}")

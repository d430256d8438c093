"""Reduce a tensor that comes in parts, without joining them."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from mmdata.errors import DataError, suggest
from mmdata.mesh.tensors.inputs import tensor_or_none

# How to reduce one part, and how to combine two results.
_OPERATIONS: dict[str, tuple[Callable[..., Tensor], Callable[[Tensor, Tensor], Tensor]]] = {
    "sum": (torch.sum, torch.add),
    "prod": (torch.prod, torch.mul),
    "min": (torch.amin, torch.minimum),
    "max": (torch.amax, torch.maximum),
}
_EXTREMES = ("min", "max")
# torch reduces a few long columns one value at a time, and many columns with vector instructions.
_FOLDED_ROWS = 64
# Up to this many values, the torch calls for a part cost more than its arithmetic.
_SMALL_PART = 1 << 16
_LANES = 256


def reduce_parts(
    parts: Iterable[Any], op: Literal["sum", "prod", "product", "min", "max"], dim: int | None = 0
) -> Tensor:
    """Reduce `torch.cat(parts, dim)` along `dim` with `op`, holding one part at a time.

    With `dim=None`, all values of all parts are reduced to one. Parts may be empty, and NaNs spread as they
    do in torch. With no values a sum is 0, a product is 1, and a minimum or maximum is a DataError. `op` is
    "sum", "prod", "min" or "max".

    >>> reduce_parts([torch.tensor([[1, 5]]), torch.tensor([[3, 2], [0, 4]])], "max").tolist()
    [3, 5]
    """
    op = "prod" if op == "product" else op
    if op not in _OPERATIONS:
        raise DataError(f"unknown operation {op!r}. {suggest(op, _OPERATIONS)}")
    reduce, combine = _OPERATIONS[op]
    total, dtype, shape, lanes = None, None, None, None
    for number, part in enumerate(parts):
        if lanes is not None and lanes.add(part):
            continue
        rows = _as_rows(part, dim, number)
        if isinstance(part, Tensor | np.ndarray) or rows.numel():
            dtype = rows.dtype if dtype is None else torch.promote_types(dtype, rows.dtype)
        if rows.shape == (0,):
            # As in torch.cat, this fits any shape.
            continue
        if shape is not None and rows.shape[1:] != shape:
            got = f"{tuple(rows.shape[1:])}, not {tuple(shape)}"
            raise DataError(f"part {number} does not fit the parts before it: apart from dim it is {got}")
        shape = rows.shape[1:]
        if rows.shape[0]:
            result = _reduce_part(rows, reduce)
            total = result if total is None else combine(total, result)
            if lanes is None and not dim and _suits_lanes(rows):
                lanes = _LaneAccumulator(op, rows, any_shape=dim is None)
    if total is None or dtype is None:
        if op in _EXTREMES:
            raise DataError(f"there is no {op} of parts that hold no values")
        return reduce(torch.empty((0, *(shape or ())), dtype=dtype), 0)
    if lanes is not None:
        total = combine(total, reduce(lanes.rows, 0))
    return total.to(dtype) if op in _EXTREMES or dtype.is_floating_point or dtype.is_complex else total


class _LaneAccumulator:
    """A few rows of running results, into which one compiled call folds a whole small part."""

    def __init__(self, op: str, like: Tensor, any_shape: bool) -> None:
        from mmdata.mesh.statistics.reduction_kernels import FOLDS, fold

        self._fold, (self._op, neutral) = fold, FOLDS[op]
        self._dtype, self._shape = like.numpy(force=True).dtype, None if any_shape else tuple(like.shape[1:])
        size = (max(1, _LANES // like[0].numel()), *like.shape[1:])
        lanes = np.full(size, neutral, self._dtype if op in _EXTREMES else np.float64)
        self.rows, self._flat = torch.from_numpy(lanes), lanes.ravel()

    def add(self, part: Any) -> bool:
        """Fold in a part. Return False, and leave it out, if it is large or unlike the first."""
        try:
            array = part.numpy() if isinstance(part, Tensor) else part
        except (RuntimeError, TypeError):
            # It needs gradients, is on another device, or has a layout or dtype that NumPy lacks.
            return False
        if type(array) is not np.ndarray or array.dtype != self._dtype or array.size > _SMALL_PART:
            return False
        if self._shape is not None and (not array.ndim or array.shape[1:] != self._shape):
            return False
        self._fold(self._op, array.ravel(), self._flat)
        return True


def _suits_lanes(rows: Tensor) -> bool:
    return rows.is_cpu and rows.dtype in (torch.float32, torch.float64) and 0 < rows.numel() <= _SMALL_PART


def _as_rows(part: Any, dim: int | None, number: int) -> Tensor:
    """Convert a part to a tensor with the dimension to reduce first."""
    tensor = tensor_or_none(part)
    if tensor is None:
        raise DataError(f"part {number} must be a tensor or an array of numbers, not {type(part).__name__}")
    if dim is None or tensor.shape == (0,):
        return tensor.reshape(-1)
    if not -tensor.ndim <= dim < tensor.ndim:
        raise DataError(f"part {number} has shape {tuple(tensor.shape)}, and so no dimension {dim}")
    return tensor.movedim(dim, 0) if dim else tensor


def _reduce_rows(rows: Tensor, reduce: Callable[..., Tensor]) -> Tensor:
    n_rows, *shape = rows.shape
    n_folds, n_left = divmod(n_rows, _FOLDED_ROWS)
    if n_folds < 2 or not 1 < rows.numel() // n_rows < _FOLDED_ROWS or not rows.is_contiguous():
        return reduce(rows, 0)
    folded = reduce(rows[: n_rows - n_left].view(n_folds, _FOLDED_ROWS, *shape), 0)
    return reduce(torch.cat([folded, rows[n_rows - n_left :]]) if n_left else folded, 0)


def _reduce_part(rows: Tensor, reduce: Callable[..., Tensor]) -> Tensor:
    """Reduce one part to double precision, since a float32 total stops growing after enough parts."""
    result = _reduce_rows(rows.float() if rows.dtype in (torch.float16, torch.bfloat16) else rows, reduce)
    if result.is_complex():
        return result.to(torch.complex128)
    return result.double() if result.is_floating_point() else result

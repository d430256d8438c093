"""Normalize a user's indices to a range, a mask or an int64 tensor."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from mmdata.errors import DataError
from mmdata.mesh.tensors.inputs import is_integer, tensor_or_none

Indices: TypeAlias = (
    int | np.integer[Any] | slice | Sequence[int] | np.ndarray[Any, Any] | Tensor | EllipsisType | None
)

# A forward range within bounds, a bool mask of the right length, or int64 indices whose values are unchecked:
# reading them may mean a wait for their device, which an engine can share with its own.
Selection: TypeAlias = range | Tensor


class SelectionError(DataError, IndexError, TypeError):
    """A selection of points or cells that cannot be used. It is also what indexing a tensor would raise."""


def as_selection(indices: Indices, n_rows: int, rows: str) -> Selection:
    """Check and normalize `indices`. `rows` is "points" or "cells", for error messages."""
    if indices is None or indices is ...:
        return range(n_rows)
    if isinstance(indices, slice):
        return _as_range(indices, n_rows, rows)
    if isinstance(indices, list | tuple | range) and not indices:
        return range(0)
    tensor = tensor_or_none(indices)
    if tensor is None:
        raise SelectionError(
            f"cannot select {rows} with this {type(indices).__name__}: "
            "use a slice, a mask, or a flat list, array or tensor of 64-bit integers"
        )
    if tensor.ndim > 1:
        raise SelectionError(
            f"a selection of {rows} must have one dimension, not shape {tuple(tensor.shape)}"
        )
    if tensor.dtype == torch.bool or (tensor.dtype == torch.uint8 and tensor.ndim):
        return _as_mask(tensor, n_rows, rows)
    if not is_integer(tensor):
        raise SelectionError(f"a selection of {rows} must hold integers or booleans, not {tensor.dtype}")
    return _as_int64(tensor if tensor.ndim else tensor[None])


def _as_range(indices: slice, n_rows: int, rows: str) -> range:
    try:
        selected = range(n_rows)[indices]
    except (TypeError, ValueError) as error:
        raise SelectionError(f"cannot select {rows} with {indices}: {error}") from None
    if selected.step < 0:
        raise SelectionError(f"cannot select {rows} with a negative step: list the indices instead")
    # An empty range may run backwards and a short one may have any step; arange takes neither.
    return selected if len(selected) > 1 else range(selected.start, selected.start + len(selected))


def _as_mask(tensor: Tensor, n_rows: int, rows: str) -> Tensor:
    if tensor.shape != (n_rows,):
        raise SelectionError(
            f"a {tensor.dtype} selection is a mask and needs one entry for each of the {n_rows} {rows}, "
            f"but its shape is {tuple(tensor.shape)}"
        )
    if tensor.is_cpu and tensor.dtype != torch.bool:
        return torch.from_numpy(tensor.numpy() != 0)
    return tensor.bool()


def _as_int64(tensor: Tensor) -> Tensor:
    """Cast indices to int64. On the CPU NumPy does it, as torch's thread pool hangs in a forked child."""
    if tensor.dtype == torch.int64:
        return tensor
    # What would wrap around must stay out of range, and not count from the end.
    wraps, highest = tensor.dtype == torch.uint64, torch.iinfo(torch.int64).max
    if tensor.is_cpu and tensor.numel():
        array = tensor.numpy()
        return torch.from_numpy((array.clip(max=highest) if wraps else array).astype(np.int64))
    indices = tensor.long()
    return indices.masked_fill(indices < 0, highest) if wraps else indices


def selection_out_of_range(indices: Tensor | np.ndarray[Any, Any], n_rows: int, rows: str) -> SelectionError:
    values: Any = indices
    index = int(values[(values < -n_rows) | (values >= n_rows)][0])
    return SelectionError(f"index {index} is out of range for a mesh with {n_rows} {rows}")

"""Copy chosen rows of CPU tensors without torch's own loops, whose thread pool hangs in a forked child."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from mmdata.errors import DataError
from mmdata.mesh.slicing.kernels import copying
from mmdata.mesh.slicing.workers import Workers
from mmdata.mesh.tensors.arrays import Array
from mmdata.mesh.tensors.fields import take_rows

_INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32}


def gather_tensor(tensor: Tensor, ids: Array, workers: Workers, few_rows: float) -> Tensor:
    if tensor.is_conj() or tensor.is_neg():
        # Only torch knows what such a lazy view holds.
        return take_rows(tensor, torch.from_numpy(ids))
    try:
        source = tensor.numpy()
    except TypeError:
        # NumPy has no bfloat16 or float8, but their bits move like any others.
        bits = tensor.view(_INTEGER_OF_SIZE[tensor.element_size()])
        return gather_tensor(bits, ids, workers, few_rows).view(tensor.dtype)
    return as_tensor(gather_array(source, ids, workers, few_rows))


def gather_array(source: Array, ids: Array, workers: Workers, few_rows: float) -> Array:
    """Gather the non-negative rows `ids`: with NumPy up to `few_rows` of them, and else with a kernel."""
    packed = source.flags.c_contiguous and source.flags.aligned
    try:
        if packed and (ids.size <= few_rows or not source.size):
            return source.take(ids, axis=0)
        rows = np.empty((ids.size, *source.shape[1:]), source.dtype)
        if packed:
            _copy_packed(source, ids, rows, workers)
        else:
            workers.run(partial(_copy_strided, source, ids, rows), ids.size)
    except IndexError:
        raise DataError(f"a field with only {len(source)} rows does not fit its mesh") from None
    return rows


def _copy_packed(source: Array, ids: Array, rows: Array, workers: Workers) -> None:
    words = _as_words(source)
    width, out = words.size // len(source), rows.ravel().view(words.dtype)

    def copy(part: slice) -> None:
        if not copying.gather_rows(words, width, ids[part], out[part.start * width :]):
            raise IndexError

    workers.run(copy, ids.size, workers.long_part_rows())


def _copy_strided(source: Array, ids: Array, rows: Array, part: slice) -> None:
    # `take` would first copy the whole array.
    rows[part] = source[ids[part]]


def as_tensor(array: Array) -> Tensor:
    tensor = torch.from_numpy(array)
    # An empty array has zero strides, which torch refuses to view as another dtype.
    return tensor if array.size else tensor.new_empty(array.shape)


def _as_words(source: Array) -> Array:
    """View the array as 4-byte words if its rows are made of them, or else as bytes."""
    if source.nbytes // len(source) % 4 == 0 and (words := source.ravel().view(np.int32)).flags.aligned:
        return words
    return source.ravel().view(np.uint8)

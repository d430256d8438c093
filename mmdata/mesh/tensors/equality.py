"""Exact equality of tensors and trees: same structure, dtypes, shapes and values, with NaN equal to NaN."""

from typing import Any

import numpy as np
import torch
from tensordict import NonTensorDataBase, TensorDictBase, is_tensorclass
from torch import Tensor

from mmdata.mesh.tensors.fields import is_non_tensor


def identical(left: Any, right: Any) -> bool:
    if isinstance(left, Tensor) and isinstance(right, Tensor):
        return _identical_tensors(left, right)
    if isinstance(left, NonTensorDataBase) and isinstance(right, NonTensorDataBase):
        return left.batch_size == right.batch_size and identical(left.data, right.data)
    if is_non_tensor(left) and is_non_tensor(right):
        return left.batch_size == right.batch_size and identical(left.tolist(), right.tolist())
    if type(left) is not type(right):
        return False
    if is_tensorclass(left):
        return identical(left.to_tensordict(retain_none=True), right.to_tensordict(retain_none=True))
    if isinstance(left, TensorDictBase):
        return left.batch_size == right.batch_size and identical(dict(left.items()), dict(right.items()))
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(identical(left[key], right[key]) for key in left)
    if isinstance(left, list | tuple):
        return len(left) == len(right) and all(map(identical, left, right))
    if isinstance(left, np.ndarray):
        same_kind = (left.dtype, left.shape) == (right.dtype, right.shape)
        return same_kind and identical(left.tolist(), right.tolist())
    return bool(left == right or (left != left and right != right))


def _identical_tensors(left: Tensor, right: Tensor) -> bool:
    if _kind(left) != _kind(right):
        return False
    if left.is_nested:
        return identical(left.unbind(), right.unbind())
    if left.shape != right.shape:
        return False
    left, right = left.to_dense(), right.to_dense()
    return torch.equal(left, right) or bool(((left == right) | ((left != left) & (right != right))).all())


def _kind(tensor: Tensor) -> tuple[object, ...]:
    return tensor.dtype, tensor.device, tensor.layout, tensor.is_nested

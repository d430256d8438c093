"""Walk the nested fields of a mesh, without the checks that TensorDict repeats for every entry."""

from collections.abc import Callable
from typing import Any

import torch
from tensordict import NonTensorData, NonTensorDataBase, NonTensorStack, TensorDict, is_tensorclass
from torch import Tensor

# Gathers the given rows of a tensor.
Take = Callable[[Tensor, Tensor], Tensor]

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def unchecked_fields(values: dict[Any, Any], batch_size: tuple[int, ...]) -> TensorDict:
    return TensorDict._new_unsafe(values, torch.Size(batch_size), nested=False)


def map_fields(
    fields: TensorDict, function: Callable[[str, Any], Any], n_rows: int | None = None
) -> TensorDict:
    """Apply `function(name, value)` to each field. Pass `n_rows` if that changes their length."""
    values = {
        name: map_fields(value, function, n_rows) if isinstance(value, TensorDict) else function(name, value)
        for name, value in fields.items()
    }
    return unchecked_fields(values, fields.batch_size if n_rows is None else (n_rows, *fields.batch_size[1:]))


def share_fields(fields: TensorDict) -> TensorDict:
    """Copy the tree but not its tensors, so that adding a field to one mesh leaves the other alone."""
    return map_fields(fields, lambda _, value: value)


def move_fields(fields: TensorDict, device: torch.device) -> TensorDict:
    return map_fields(fields, lambda _, value: value if is_non_tensor(value) else value.to(device))


def take_rows(tensor: Tensor, ids: Tensor) -> Tensor:
    if tensor.dtype in _SIGNED:
        # torch cannot gather its wide unsigned types.
        return tensor.view(_SIGNED[tensor.dtype]).index_select(0, ids).view(tensor.dtype)
    if not tensor.is_contiguous():
        # index_select would first copy the whole tensor.
        return tensor[ids]
    return tensor.index_select(0, ids)


def take_fields(fields: TensorDict, ids: Tensor, take: Take = take_rows) -> TensorDict:
    """Gather the rows `ids` of every field."""
    return map_fields(fields, lambda _, value: take_field(value, ids, take), ids.shape[0])


def take_field(value: Any, ids: Tensor, take: Take = take_rows) -> Any:
    if isinstance(value, Tensor):
        return take(value, ids)
    if isinstance(value, NonTensorDataBase):
        return NonTensorData(data=value.data, batch_size=(ids.shape[0], *value.batch_size[1:]))
    return value[ids]


def real_values(value: object) -> Tensor | None:
    """Return a dense tensor with complex numbers as pairs of real ones, and None for any other field."""
    if not isinstance(value, Tensor) or value.is_nested or value.layout != torch.strided:
        return None
    return torch.view_as_real(value.resolve_conj()) if value.is_complex() else value


def needs_gradient(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.requires_grad
    if isinstance(value, TensorDict):
        return any(map(needs_gradient, value.values()))
    return not is_non_tensor(value) and is_tensorclass(value) and value.requires_grad


def is_non_tensor(value: Any) -> bool:
    return isinstance(value, NonTensorDataBase | NonTensorStack)

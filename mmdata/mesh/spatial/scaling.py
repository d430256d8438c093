"""Scale points along each axis, and keep normals normal."""

from typing import Any

import torch
from torch import Tensor

from mmdata.errors import Code, DataError
from mmdata.mesh.tensors.inputs import float_dtype
from mmdata.mesh.tensors.named_fields import Field, last_word


def scale_points(points: Tensor, factors: Tensor) -> Tensor:
    """Multiply by one factor, or by one for each axis."""
    return points * factors.to(points.device, float_dtype(points))


def scale_field(field: Field, factors: Tensor) -> Any:
    """Return the field's value after each axis is scaled by its factor. Only normals change."""
    value = field.value
    if last_word(field.name) != "normal" or not isinstance(value, Tensor) or value.is_nested:
        return value
    if not value.numel() or field.components[-1:] not in ((3,), (len(factors),)):
        return value
    if value.dtype == torch.uint8:
        reason = f"the normals {field.name!r} are encoded in bytes, so they cannot follow a scale per axis"
        raise DataError(reason, code=Code.BAD_FIELD)
    # A mesh in 2D may have normals in 3D.
    factors = torch.nn.functional.pad(factors, (0, value.shape[-1] - len(factors)), value=1)
    normals = value.double()
    turned = normals / factors.to(value.device)
    before, after = (torch.linalg.vector_norm(each, dim=-1, keepdim=True) for each in (normals, turned))
    return (turned * (before / after.masked_fill(after == 0, 1))).to(float_dtype(value))

"""Check the corners of an axis-aligned box."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmdata.errors import DataError


def as_box(lower: Any, upper: Any, n_dimensions: int | None = None) -> Tensor:
    """The corners as the rows of a float64 tensor on the CPU. A side may be infinite, or have length 0."""
    corners = _as_corner(lower, "lower"), _as_corner(upper, "upper")
    wanted = len(corners[0]) if n_dimensions is None else n_dimensions
    if any(len(corner) != wanted for corner in corners):
        raise DataError(
            f"lower and upper must each have {wanted} coordinates, "
            f"but have {len(corners[0])} and {len(corners[1])}"
        )
    if not (corners[0] <= corners[1]).all():
        raise DataError(
            f"lower must be at most upper on every axis, but they are {corners[0].tolist()} "
            f"and {corners[1].tolist()}"
        )
    return torch.stack(corners)


def _as_corner(corner: Any, name: str) -> Tensor:
    try:
        values = np.array(corner.tolist() if isinstance(corner, Tensor) else corner, np.float64)
    except (TypeError, ValueError):
        values = None
    if values is None or values.ndim != 1:
        raise DataError(f"{name} must be a list of numbers, one for each axis, not {corner!r}")
    return torch.from_numpy(values)

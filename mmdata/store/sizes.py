"""How large a sample is."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from mmdata.mesh.any_mesh import parts_of
from mmdata.mesh.domain import AnyMesh
from mmdata.store.deferred import Deferred, Sealed

SIZE_KEYS = ("tokens", "images", "mesh_points")

_SIDES = ("chosen_", "rejected_")


def sizes_of(sample: Mapping[str, Any]) -> tuple[int, int, int]:
    """In the order of SIZE_KEYS. A preference pair has the tokens of its longer side, and all its media."""
    tokens = max(_length(sample.get(key)) for key in ("tokens", *(f"{side}input_ids" for side in _SIDES)))
    images = points = 0
    for prefix in ("", *_SIDES):
        images += _length(sample.get(f"{prefix}image_grid_thw", sample.get(f"{prefix}pixel_values")))
        if isinstance(meshes := sample.get(f"{prefix}meshes"), list | tuple):
            points += sum(n_points(mesh) for mesh in meshes if isinstance(mesh, AnyMesh))
    return tokens, images, points


def _length(value: object) -> int:
    if isinstance(value, Deferred):
        return value.size
    if isinstance(value, torch.Tensor | np.ndarray):
        return len(value) if value.ndim else 0
    return len(value) if isinstance(value, list | tuple) else 0


def n_points(mesh: AnyMesh) -> int:
    return mesh.deferred.size if isinstance(mesh, Sealed) else sum(part.n_points for part in parts_of(mesh))

"""The fields that have a value for each point or cell, by which a mesh is coloured or sampled."""

import math

import torch
from torch import Tensor

from mmdata.mesh.tensors.mesh_tensors import MeshTensors
from mmdata.mesh.tensors.named_fields import Field, fields_named, named_leaves
from mmdata.mesh.tensors.textures import is_texture_field


def row_fields(mesh: MeshTensors) -> list[Field]:
    fields = [*named_leaves(mesh.point_data, "point_data"), *named_leaves(mesh.cell_data, "cell_data")]
    return [field for field in fields if not is_texture_field(field.name)]


def find_row_fields(mesh: MeshTensors, name: str) -> list[Field]:
    """Return the point fields of this name, and then the cell fields if there are cells."""
    return fields_named([each for each in row_fields(mesh) if mesh.n_cells or not each.is_on_cells], name)


def as_scalars(rows: Tensor) -> Tensor:
    """Return one float64 for each row: a number with its sign, or a vector's length."""
    columns = rows.double().reshape(len(rows), math.prod(rows.shape[1:]))
    scalars: Tensor = columns[:, 0] if columns.shape[1] == 1 else torch.linalg.vector_norm(columns, dim=1)
    return scalars

"""The meshes of a batch, as a few concatenated tensors."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch

from mmdata.errors import Code, DataError, suggest
from mmdata.mesh.any_mesh import count_points, parts_of
from mmdata.mesh.domain import AnyMesh, DomainMesh
from mmdata.mesh.mesh import Mesh, tensors_of
from mmdata.mesh.tensors.simplices import given_normals, point_normals


def collate_meshes(
    meshes_by_sample: Sequence[Sequence[AnyMesh]], fields: Sequence[str]
) -> dict[str, torch.Tensor]:
    """Concatenate a batch's meshes. A domain counts as one; "mesh_point_parts" gives each point's part."""
    meshes = [mesh for of_sample in meshes_by_sample for mesh in of_sample]
    if not meshes:
        return {}
    parts_by_mesh = [parts_of(mesh) for mesh in meshes]
    parts = [part for of_mesh in parts_by_mesh for part in of_mesh]
    point_offsets = _offsets([count_points(mesh) for mesh in meshes])
    columns = (_joined([point_field(mesh, name) for mesh in meshes], name) for name in fields)
    return {
        "mesh_points": torch.cat([_points_in_3d(part) for part in parts]),
        "mesh_normals": torch.cat([point_normals(tensors_of(part)) for part in parts]),
        "mesh_fields": torch.cat([torch.empty(int(point_offsets[-1]), 0), *columns], dim=1),
        "mesh_cells": _cells_of_all(parts),
        "mesh_point_parts": torch.cat([_part_numbers(of_mesh) for of_mesh in parts_by_mesh]),
        "mesh_point_offsets": point_offsets,
        "mesh_cell_offsets": _offsets([sum(part.n_cells for part in of_mesh) for of_mesh in parts_by_mesh]),
        "mesh_sample_offsets": _offsets([len(of_sample) for of_sample in meshes_by_sample]),
    }


def point_field(mesh: AnyMesh, name: str) -> torch.Tensor:
    """Return a point field as float32 columns. Dots name nested fields; uint8 colours become 0 to 1."""
    if not isinstance(mesh, DomainMesh):
        return _columns(mesh, name, "a mesh")
    parts = {"the interior": mesh.interior}
    parts |= {f"the boundary {boundary!r}": part for boundary, part in mesh.boundaries.items()}
    # A part without points adds no rows, so it need not have the field.
    filled = {owner: part for owner, part in parts.items() if part.n_points} or {"a mesh": mesh.interior}
    return _joined([_columns(part, name, owner) for owner, part in filled.items()], name)


def _columns(mesh: Mesh, name: str, owner: str) -> torch.Tensor:
    leaves: dict[str, Any] = {
        key if isinstance(key, str) else ".".join(key): value
        for key, value in mesh.point_data.items(include_nested=True, leaves_only=True)
    }
    if name not in leaves:
        raise DataError(
            f"{owner} has no point field {name!r}. {suggest(name, leaves)}", code=Code.MISSING_FIELD
        )
    values = leaves[name]
    if not isinstance(values, torch.Tensor) or values.is_complex():
        raise DataError(f"{owner}'s point field {name!r} does not hold real numbers", code=Code.BAD_FIELD)
    columns = values.reshape(mesh.n_points, math.prod(values.shape[1:])).float()
    if not columns.isfinite().all():
        if name == "normals" and given_normals(tensors_of(mesh)) is not None:
            return point_normals(tensors_of(mesh))
        reason = f"{owner}'s point field {name!r} has values that are NaN or too large for float32"
        raise DataError(reason, code=Code.NON_FINITE_FIELD)
    return columns / 255 if name == "colors" and values.dtype == torch.uint8 else columns


def _offsets(counts: Sequence[int]) -> torch.Tensor:
    return torch.tensor([0, *accumulate(counts)])


def _points_in_3d(mesh: Mesh) -> torch.Tensor:
    dimensions = mesh.points.shape[1]
    if dimensions > 3:
        raise DataError(f"a batch holds points of up to 3 dimensions, and a mesh has {dimensions}")
    return torch.nn.functional.pad(mesh.points.float(), (0, 3 - dimensions))


def _part_numbers(parts: Sequence[Mesh]) -> torch.Tensor:
    return torch.cat([torch.full((part.n_points,), number) for number, part in enumerate(parts)])


def _joined(parts: list[torch.Tensor], name: str) -> torch.Tensor:
    if len(widths := {part.shape[1] for part in parts}) > 1:
        reason = f"the point field {name!r} differs in width between meshes: {sorted(widths)}"
        raise DataError(reason, code=Code.BAD_FIELD)
    return torch.cat(parts)


def _cells_of_all(meshes: Sequence[Mesh]) -> torch.Tensor:
    point_offsets = accumulate((mesh.n_points for mesh in meshes), initial=0)
    width = max((mesh.cells.shape[1] for mesh in meshes if mesh.n_cells), default=3)
    parts = [torch.empty(0, width, dtype=torch.int64)]
    for mesh, offset in zip(meshes, point_offsets, strict=False):
        if mesh.n_cells:
            padding = (0, width - mesh.cells.shape[1])
            parts.append(torch.nn.functional.pad(mesh.cells.long() + offset, padding, value=-1))
    return torch.cat(parts)

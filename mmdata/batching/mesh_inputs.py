"""The fields and global values that a mesh encoder reads, as float32 columns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mmdata.batching.field_lookup import find_global, find_on_points, named_parts, parts_lacking
from mmdata.errors import Code, DataError
from mmdata.mesh.domain import AnyMesh
from mmdata.mesh.mesh import Mesh, tensors_of
from mmdata.mesh.tensors.named_fields import Field, without_place
from mmdata.mesh.tensors.simplices import given_normals, point_normals


@dataclass(frozen=True)
class MeshInputs:
    """What a mesh encoder reads besides points and normals.

    Attributes:
        fields: The names of the point fields.
        globals: The names of the global values.
        takes_missing: Whether the encoder is told where a part of a domain lacks a field.
    """

    fields: Sequence[str] = ()
    globals: Sequence[str] = ()
    takes_missing: bool = False

    def widths(self, mesh: AnyMesh) -> tuple[dict[str, int], dict[str, int]]:
        """Check the mesh, and return the number of columns of each field and of each global value."""
        field_widths = {name: point_columns(mesh, name)[0].shape[1] for name in self.fields}
        for name in () if self.takes_missing else self.fields:
            if lacking := parts_lacking(mesh, find_on_points(mesh, name)):
                raise DataError(
                    f"{lacking[0]} has no point field {name!r}, which other parts have. This mesh encoder "
                    "cannot be told where a field is missing: use mmdata.PatchEncoder, which can",
                    code=Code.MISSING_FIELD,
                )
        return field_widths, {name: global_columns(mesh, name).shape[1] for name in self.globals}


def point_columns(mesh: AnyMesh, name: str) -> tuple[Tensor, Tensor]:
    """Return a field's columns, with zeros for the parts that lack it, and a mask of those parts' points."""
    parts, found = named_parts(mesh), find_on_points(mesh, name)
    columns = {owner: _columns(parts[owner], field, name, owner) for owner, field in found.items()}
    width = shared_width(list(columns.values()), f"the point field {name!r}")
    values = [
        columns[owner] if owner in columns else torch.zeros(part.n_points, width, device=part.device)
        for owner, part in parts.items()
    ]
    missing = [
        torch.full((part.n_points,), owner not in found, device=part.device) for owner, part in parts.items()
    ]
    return torch.cat(values), torch.cat(missing)


def global_columns(mesh: AnyMesh, name: str) -> Tensor:
    """Return a global value as one row."""
    described = f"the global value {name!r}"
    row = _real_numbers(find_global(mesh, name), described).reshape(1, -1).float()
    if not row.isfinite().all():
        raise DataError(f"{described} is NaN or too large for float32", code=Code.NON_FINITE_FIELD)
    return row


def shared_width(tables: Sequence[Tensor], described: str) -> int:
    if len(widths := {table.shape[1] for table in tables}) > 1:
        raise DataError(f"{described} differs in width between meshes: {sorted(widths)}", code=Code.BAD_FIELD)
    return widths.pop()


def _columns(mesh: Mesh, field: Field, name: str, owner: str) -> Tensor:
    described = f"{owner}'s point field {name!r}"
    values = _real_numbers(field, described)
    columns = values.reshape(mesh.n_points, math.prod(field.components)).float()
    if not columns.isfinite().all():
        if values is given_normals(tensors_of(mesh)):
            return point_normals(tensors_of(mesh))
        reason = f"{described} has values that are NaN or too large for float32"
        raise DataError(reason, code=Code.NON_FINITE_FIELD)
    is_color = without_place(field.name) == "colors" or name == "cell_data.colors"
    return columns / 255 if is_color and values.dtype == torch.uint8 else columns


def _real_numbers(field: Field, described: str) -> Tensor:
    value = field.value
    if (
        not isinstance(value, Tensor)
        or value.is_complex()
        or value.is_nested
        or value.layout != torch.strided
    ):
        raise DataError(f"{described} does not hold real numbers", code=Code.BAD_FIELD)
    return value

"""A collator for meshes alone, without tokens."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mmdata.batching.field_lookup import (
    MissingFieldWarner,
    find_global,
    find_in_parts,
    find_sampled_cell_field,
    n_rows,
    named_parts,
    no_such_field,
    parts_lacking,
)
from mmdata.batching.mesh_batch import joined_cells, offsets_of, part_numbers
from mmdata.errors import Code, DataError, located
from mmdata.mesh.any_mesh import count_points, parts_of
from mmdata.mesh.domain import AnyMesh
from mmdata.mesh.tensors.named_fields import PLACES, Field, as_names, find_field

_OWN_KEYS = ("points", "cells", "point_offsets", "cell_offsets", "batch", "point_parts")


class MeshCollator:
    """Concatenate meshes, clouds or domains for a plain torch or PyG model.

    A batch has "points", "cells" (indices into those points), "point_offsets" and "cell_offsets" (where each
    mesh starts, then the total), "batch" (each point's mesh) and "point_parts" (each point's part in its
    domain). Where a domain's parts have cells of several kinds, the smaller ones end in -1.

    >>> from mmdata import Mesh
    >>> rods = [Mesh([[0], [1]], [[0, 1]], global_data={"label": label}) for label in (7, 3)]
    >>> batch = MeshCollator(fields=["label"])(rods)
    >>> batch["cells"].tolist(), batch["batch"].tolist(), batch["label"].tolist()
    ([[0, 1], [2, 3]], [0, 0, 1, 1], [7, 3])

    Args:
        fields: The fields to add, each under the name given here. Point and cell fields are concatenated and
            global ones are stacked. They keep their dtypes and shapes, in which all meshes must agree. Where
            some parts of a domain lack a field, it is zero, and "NAME_missing" marks those rows.
    """

    def __init__(self, fields: Sequence[str] = ()) -> None:
        self.fields = list(as_names(fields, "fields"))
        for name in set(self.fields) & {*_OWN_KEYS, *(f"{each}_missing" for each in self.fields)}:
            raise DataError(f"a batch has a {name!r} of its own: give the full name, as 'point_data.{name}'")
        self._missing = MissingFieldWarner()

    def __call__(self, meshes: Sequence[AnyMesh]) -> dict[str, Tensor]:
        if not isinstance(meshes, Sequence) or not meshes:
            raise DataError(f"MeshCollator takes a list of at least one mesh, not {meshes!r:.80}")
        for row, mesh in enumerate(meshes):
            if not isinstance(mesh, AnyMesh):
                raise DataError(f"MeshCollator takes meshes, not a {type(mesh).__name__}", row=row)
        batch = _geometry(meshes)
        for name in self.fields:
            batch |= self._field(meshes, name)
        return batch

    def _field(self, meshes: Sequence[AnyMesh], name: str) -> dict[str, Tensor]:
        places = [place for place in PLACES if any(_has_field(mesh, name, place) for mesh in meshes)]
        if len(places) > 1:
            reason = f"{name!r} is in {' and '.join(places)}: give its full name, as '{places[0]}.{name}'"
            raise DataError(reason, code=Code.BAD_FIELD)
        if places == ["global_data"]:
            return {name: _stacked_globals(meshes, name)}
        if places:
            return self._rows(meshes, name, places[0], [find_in_parts(m, name, places[0]) for m in meshes])
        if name.startswith("cell_data.") and any(found := [find_sampled_cell_field(m, name) for m in meshes]):
            return self._rows(meshes, name, "point_data", found)
        if name.startswith("global_data.") or any(map(count_points, meshes)):
            raise no_such_field(max(meshes, key=count_points), name, PLACES)
        # Meshes without points need not have the field, so nothing shows its dtype and shape.
        return {name: torch.empty(0, device=parts_of(meshes[0])[0].device)}

    def _rows(
        self, meshes: Sequence[AnyMesh], name: str, place: str, found: Sequence[dict[str, Field]]
    ) -> dict[str, Tensor]:
        """Concatenate a point or cell field. `found` has it for each mesh, by the parts that hold it."""
        given = [(row, _dense(field, row)) for row, each in enumerate(found) for field in each.values()]
        like = _shared_form(given, f"the field {name!r}")
        values, marks = [like[:0]], [like.new_zeros(0, dtype=torch.bool)]
        for row, (mesh, fields) in enumerate(zip(meshes, found, strict=True)):
            if lacking := parts_lacking(mesh, fields, place):
                if not fields:
                    with located(row=row):
                        raise no_such_field(mesh, name, [place])
                self._missing.warn(name, lacking, f"{name}_missing")
            for owner, part in named_parts(mesh).items():
                if count := n_rows(part, place):
                    is_missing = owner in lacking
                    values.append(
                        like.new_zeros(count, *like.shape[1:]) if is_missing else fields[owner].value
                    )
                    marks.append(like.new_full((count,), is_missing, dtype=torch.bool))
        missing = torch.cat(marks)
        return {name: torch.cat(values)} | ({f"{name}_missing": missing} if missing.any() else {})


def _geometry(meshes: Sequence[AnyMesh]) -> dict[str, Tensor]:
    parts_by_mesh = [parts_of(mesh) for mesh in meshes]
    numbered = [(row, part) for row, parts in enumerate(parts_by_mesh) for part in parts]
    like = _shared_form([(row, part.points) for row, part in numbered], "the points")
    corners = {
        max((part.cells.shape[1] for part in parts if part.n_cells), default=0) for parts in parts_by_mesh
    }
    if len(kinds := corners - {0}) > 1:
        # A plain model would take the padding of -1 for the last point.
        raise DataError(f"the meshes differ in their cells, which have {sorted(kinds)} corners")
    counts = [count_points(mesh) for mesh in meshes]
    indices = {
        "cells": joined_cells([part for _, part in numbered]),
        "point_offsets": offsets_of(counts),
        "cell_offsets": offsets_of([sum(part.n_cells for part in parts) for parts in parts_by_mesh]),
        "batch": torch.repeat_interleave(torch.tensor(counts)),
        "point_parts": torch.cat([part_numbers(parts) for parts in parts_by_mesh]),
    }
    points = torch.cat([like[:0], *(part.points for _, part in numbered if part.n_points)])
    return {"points": points} | {key: value.to(points.device) for key, value in indices.items()}


def _has_field(mesh: AnyMesh, name: str, place: str) -> bool:
    if place != "global_data":
        return bool(find_in_parts(mesh, name, place))
    return any(find_field(holder.global_data, place, name) for holder in [mesh, *parts_of(mesh)])


def _stacked_globals(meshes: Sequence[AnyMesh], name: str) -> Tensor:
    rows = []
    for row, mesh in enumerate(meshes):
        with located(row=row):
            rows.append(_dense(find_global(mesh, name), row)[None])
    _shared_form(list(enumerate(rows)), f"the global value {name!r}")
    return torch.cat(rows)


def _dense(field: Field, row: int) -> Tensor:
    value = field.value
    if not isinstance(value, Tensor) or value.is_nested or value.layout != torch.strided:
        raise DataError(f"the field {field.name!r} is not a dense tensor", row=row, code=Code.BAD_FIELD)
    return value


def _shared_form(tensors: Sequence[tuple[int, Tensor]], described: str) -> Tensor:
    """Return one of the numbered tensors, whose dtype and row shape all share. Empty ones do not count."""
    (_, first), *others = [(row, tensor) for row, tensor in tensors if len(tensor)] or tensors[:1]
    for row, tensor in others:
        if _form(tensor) != _form(first):
            reason = f"the meshes differ in {described}: {_form(tensor)} here, and {_form(first)} before"
            raise DataError(reason, row=row, code=Code.BAD_FIELD)
    return first


def _form(tensor: Tensor) -> str:
    return f"{tensor.dtype} of shape {tuple(tensor.shape[1:])} on {tensor.device}"

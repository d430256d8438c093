"""Statistics of the fields of many meshes, which are never joined."""

import math
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mmdata.errors import DataError, suggest
from mmdata.mesh.any_mesh import fields_of, parts_of
from mmdata.mesh.domain import AnyMesh
from mmdata.mesh.tensors.fields import real_values
from mmdata.mesh.tensors.named_fields import Field, as_names, matches_any, require_names, without_place
from mmdata.mesh.tensors.textures import is_texture_field

# The most values that are copied at once, where a field is not contiguous float32 or float64 on the CPU.
CHUNK_VALUES = 1 << 20


@dataclass(frozen=True, eq=False)
class FieldStats:
    """One field's statistics, each with the shape of one point's or cell's value. Counts are int64.

    NaNs are in `nan_count` and nowhere else. `std` divides by `count`. A component without any value has a
    `sum` of 0, and NaN for `min`, `max`, `mean` and `std`.
    """

    count: Tensor
    nan_count: Tensor
    sum: Tensor
    min: Tensor
    max: Tensor
    mean: Tensor
    std: Tensor


class StatsByField(dict[str, FieldStats]):
    """FieldStats by full name, such as "point_data.heat". Indexing also takes "heat", if it is unique."""

    def __missing__(self, name: str) -> FieldStats:
        found = [full_name for full_name in self if without_place(full_name) == name]
        if len(found) != 1:
            raise KeyError(f"no single field is called {name!r}. {suggest(name, found or self)}")
        return self[found[0]]


def field_stats(source: Any, fields: Sequence[str] | None = None) -> StatsByField:
    """Count, sum, min, max, mean and standard deviation of each component of each field, in float64.

    The result is a dict by full name, such as "point_data.heat". It also takes an unambiguous short name.

    Args:
        source: A mesh, or any iterable, dataset or store of meshes or of samples with "meshes". It is read
            once, and one item is held at a time. The parts of a DomainMesh count together.
        fields: The names to read. By default "points" and every field that is a tensor of numbers. A
            texture is not a field here.

    >>> from mmdata import Mesh
    >>> heat = field_stats([Mesh([[0], [1]], point_data={"heat": [5, 7]})])["heat"]
    >>> float(heat.mean), float(heat.std)
    (6.0, 1.0)
    """
    names = None if fields is None else as_names(fields, "fields")
    totals: dict[str, _RunningMoments] = {}
    wanted: dict[str, bool] = {}
    for number, item in enumerate(_items(source)):
        for field in _numeric_fields(item, number):
            if field.name not in wanted:
                wanted[field.name] = names is None or matches_any(field.name, names)
            if wanted[field.name]:
                _add(field, totals, number)
    require_names(names or (), wanted, "no mesh has a field of numbers called")
    stats = StatsByField({name: total.result() for name, total in totals.items()})
    if nans := {name: int(each.nan_count.sum()) for name, each in stats.items() if each.nan_count.any()}:
        warnings.warn(f"NaNs were left out of the statistics (see nan_count): {nans}", stacklevel=2)
    return stats


class _RunningMoments:
    """The running moments of one field."""

    def __init__(self, components: tuple[int, ...]) -> None:
        from mmdata.mesh.statistics import field_kernels as statistics_kernels

        self._kernels = statistics_kernels
        self._moments = statistics_kernels.no_moments(math.prod(components))
        self.components = components
        self.n_rows = 0

    def add(self, rows: Tensor) -> None:
        width = len(self._moments)
        step = max(1, CHUNK_VALUES // max(1, width))
        for chunk in rows.split(step) if rows.shape[0] > step else [rows]:
            values = (chunk if chunk.dtype == torch.float32 else chunk.double()).contiguous()
            self._kernels.add_rows(values.numpy(force=True).reshape(chunk.shape[0], width), self._moments)
        self.n_rows += rows.shape[0]

    def result(self) -> FieldStats:
        by_moment = torch.from_numpy(self._moments).T
        moments = by_moment.unflatten(1, (*self.components, 1)).squeeze(-1).contiguous()
        count, total, lowest, highest, origin, mean, squares = moments
        # An infinite value leaves no origin to measure from, and the plain mean is the right one.
        mean = torch.where(lowest.isfinite() & highest.isfinite(), origin + mean, total / count)
        lowest, highest = (extreme.masked_fill(count == 0, math.nan) for extreme in (lowest, highest))
        std = (squares / count).sqrt()
        return FieldStats(count.long(), self.n_rows - count.long(), total, lowest, highest, mean, std)


def _items(source: Any) -> Iterable[Any]:
    if isinstance(source, AnyMesh) or (isinstance(source, Mapping) and "meshes" in source):
        return [source]
    if not isinstance(source, str | os.PathLike):
        if isinstance(source, Iterable):
            return source
        if hasattr(source, "__len__") and hasattr(source, "__getitem__"):
            return (source[index] for index in range(len(source)))
    raise DataError(f"field_stats takes meshes, a dataset or a PreparedDataset, not {source!r:.80}")


def _numeric_fields(item: Any, number: int) -> Iterator[Field]:
    meshes = item.get("meshes") if isinstance(item, Mapping) else [item]
    if not isinstance(meshes, list | tuple) or not all(isinstance(mesh, AnyMesh) for mesh in meshes):
        raise DataError(f"item {number} is neither a mesh nor a sample with a list of 'meshes': {item!r:.80}")
    for mesh in meshes:
        yield from (Field("points", part.points) for part in parts_of(mesh))
        for field in fields_of(mesh):
            if not is_texture_field(field.name) and (values := real_values(field.value)) is not None:
                yield Field(field.name, values)


def _add(field: Field, totals: dict[str, _RunningMoments], number: int) -> None:
    rows, total = field.value[None] if field.is_global else field.value, totals.get(field.name)
    # Only a part that has rows decides the shape of a field.
    if total is None or (not total.n_rows and rows.shape[0]):
        total = totals[field.name] = _RunningMoments(field.components)
    if not rows.shape[0]:
        return
    if field.components != total.components:
        raise DataError(
            f"{field.name!r} has components of shape {field.components} in item {number}, and "
            f"{total.components} before. Pass fields=[...] to leave it out"
        )
    total.add(rows)

"""Mesh transforms that change only fields."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmdata.errors import DataError
from mmdata.mesh.any_mesh import SameMesh, count_points, fields_of, map_parts, rewrite_fields
from mmdata.mesh.domain import AnyMesh, DomainMesh
from mmdata.mesh.mesh import Mesh
from mmdata.mesh.tensors.inputs import float_dtype
from mmdata.mesh.tensors.named_fields import (
    APPEARANCE,
    Field,
    as_names,
    last_word,
    matches_any,
    require_names,
    rewrite_group,
    vtk_normals_meant,
    without_place,
)
from mmdata.mesh.tensors.textures import TEXTURE, is_texture_field
from mmdata.transforms.meshes.arguments import argument_error

# The collator and the renderer rely on the scale of these.
_OWN_SCALE = ("normal", *APPEARANCE)


@dataclass(frozen=True)
class SelectFields:
    """Keep only these point, cell and global fields. The others are never read.

    A name is a field ("heat", "flow.speed", "cell_data.part") or a group ("flow", "global_data"). One that
    the mesh lacks is a DataError, unless `missing_ok`. A texture and the point field `colors` are kept
    together. `keep_globals` keeps all global values too, such as those of a dataset's `mesh_globals`.
    """

    fields: Sequence[str]
    missing_ok: bool = False
    keep_globals: bool = dataclasses.field(default=False, metadata={"omit_default": True})

    def __post_init__(self) -> None:
        object.__setattr__(self, "fields", as_names(self.fields, "fields"))

    def __call__(self, mesh: SameMesh) -> SameMesh:
        _require_fields(mesh, self.fields, self.missing_ok)
        names = [*self.fields, "global_data"] if self.keep_globals else list(self.fields)
        if any(TEXTURE in name.split(".") for name in names):
            names.append("point_data.colors")

        def selected(field: Field, name: str) -> Any:
            # A texture is kept whole or not at all, so "cell_data" or "global_data" does not keep half of it.
            name = "point_data.colors" if is_texture_field(name) else name
            return field.value if matches_any(name, names) else None

        return _rewrite_named(mesh, names, selected)


@dataclass(frozen=True)
class StandardizeFields:
    """Subtract a mean from each field, and divide by a standard deviation unless that is 0.

    Args:
        stats: What `field_stats` returned, or `{"heat": {"mean": 290.0, "std": 12.0}}`. Each is one number,
            or one for each component.
        fields: Which of `stats` to use. By default all but the points, normals, colours, alpha and `uv`. A
            field of integers may hold labels, so it is a DataError unless it is named here.
        missing_ok: Accept a mesh that lacks some of the fields.
    """

    stats: Mapping[str, Any]
    fields: Sequence[str] | None = None
    missing_ok: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.stats, Mapping):
            raise argument_error(self, "stats", "the result of field_stats, or a dict of fields", self.stats)
        names = [name for name in as_names(self.stats, "the keys of stats") if name != "points"]
        if self.fields is None:
            chosen = [name for name in names if last_word(name) not in _OWN_SCALE]
        else:
            object.__setattr__(self, "fields", as_names(self.fields, "fields"))
            chosen = [name for name in names if matches_any(name, self.fields)]
            require_names(self.fields, names, "there are no statistics for the field")
        if not chosen:
            raise DataError(f"StandardizeFields has no field to standardize among {list(self.stats)}")
        # Plain lists, so that the transform compares, prints and pickles like its config.
        object.__setattr__(self, "stats", {name: _mean_and_std(name, self.stats[name]) for name in chosen})

    def __hash__(self) -> int:
        return hash((frozenset(self.stats), self.fields, self.missing_ok))

    def __call__(self, mesh: SameMesh) -> SameMesh:
        _require_fields(mesh, list(self.stats), self.missing_ok)
        return _rewrite_named(mesh, self.stats, self._standardized)

    def _standardized(self, field: Field, name: str) -> Any:
        if is_texture_field(field.name):
            return field.value
        stats = self.stats.get(name) or self.stats.get(without_place(name))
        if stats is None:
            if matches_any(field.name, self.stats):
                raise DataError(f"stats names the group that holds {field.name!r}. Name each field by itself")
            return field.value
        value = field.value
        if not isinstance(value, Tensor) or value.is_complex() or value.is_nested:
            raise DataError(f"the field {field.name!r} cannot be standardized: it does not hold real numbers")
        if not value.numel():
            return value
        if not value.is_floating_point() and self.fields is None:
            raise DataError(
                f"the field {field.name!r} holds integers, which may be labels. "
                "List the fields to standardize in fields=[...]"
            )
        mean, std = (_for_components(field, stats[key]) for key in ("mean", "std"))
        return ((value.double() - mean) / std.masked_fill(std == 0, 1)).to(float_dtype(value))


def _require_fields(mesh: AnyMesh, names: Sequence[str], missing_ok: bool) -> None:
    """Raise DataError unless some part has each field. A mesh without points always passes."""
    if not missing_ok and count_points(mesh):
        full_names = [field.name for field in fields_of(mesh)]
        others = [name for name in names if not vtk_normals_meant([name], full_names)]
        require_names(others, full_names, "the mesh has no field")


def _rewrite_named(mesh: SameMesh, names: Collection[str], function: Callable[[Field, str], Any]) -> SameMesh:
    """Rewrite each field, given with the full name by which `names` know it: "normals" for VTK's."""

    def rewrite(part: Mesh) -> Mesh:
        meant = vtk_normals_meant(names, [field.name for field in fields_of(part)])
        return rewrite_fields(
            part, lambda field: function(field, field.name.lower() if field.name in meant else field.name)
        )

    mesh = map_parts(mesh, rewrite)
    if isinstance(mesh, DomainMesh):
        own = rewrite_group(mesh.global_data, "global_data", lambda field: function(field, field.name))
        return mesh.replace(global_data=own)
    return mesh


def _mean_and_std(name: str, stats: Any) -> dict[str, Any]:
    try:
        pair = (stats["mean"], stats["std"]) if isinstance(stats, Mapping) else (stats.mean, stats.std)
        mean, std = (np.array(each.tolist() if isinstance(each, Tensor) else each, float) for each in pair)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DataError(f"the statistics of {name!r} need a 'mean' and a 'std' of numbers") from error
    if not (np.isfinite(mean).all() and np.isfinite(std).all() and (std >= 0).all()):
        raise DataError(f"{name!r} cannot be standardized with a mean of {mean} and a std of {std}")
    return {"mean": mean.tolist(), "std": std.tolist()}


def _for_components(field: Field, numbers: Any) -> Tensor:
    tensor = torch.tensor(numbers, dtype=torch.float64, device=field.value.device)
    if tensor.ndim and tensor.shape != field.components:
        got = f"has components of shape {field.components}, but its statistics have {tuple(tensor.shape)}"
        raise DataError(f"the field {field.name!r} {got}")
    return tensor

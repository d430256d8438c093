"""Find and rewrite fields by the names that users give them.

A field's full name is its place and its keys, joined by dots: "point_data.flow.heat". It also matches
"flow.heat", and the groups that hold it: "flow", "point_data.flow" and "point_data".
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

from tensordict import TensorDict

from mmdata.errors import Code, DataError, suggest
from mmdata.mesh.tensors.fields import unchecked_fields
from mmdata.mesh.tensors.simplices import NORMALS, VTK_NORMALS

PLACES = ("point_data", "cell_data", "global_data")
# The last words of the names of fields that say how a surface looks.
APPEARANCE = ("color", "colour", "rgb", "alpha", "uv")


class Field(NamedTuple):
    name: str
    value: Any

    @property
    def is_global(self) -> bool:
        return self.name.startswith("global_data.")

    @property
    def is_on_cells(self) -> bool:
        return self.name.startswith("cell_data.")

    @property
    def components(self) -> tuple[int, ...]:
        """The shape of a tensor's value at one point or cell."""
        return tuple(self.value.shape if self.is_global else self.value.shape[1:])


def without_place(full_name: str) -> str:
    return full_name.partition(".")[2]


def last_word(name: str) -> str:
    """Return a name's last word, in lower case and singular: "normal" for "wall_normals", "WallNormals"."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name.rpartition(".")[2])
    return re.sub(r"ies$", "y", words[-1].lower()).removesuffix("s") if words else ""


def matches_any(full_name: str, names: Iterable[str]) -> bool:
    forms = (f"{full_name}.", f"{without_place(full_name)}.")
    return any(form.startswith(f"{name}.") for name in names for form in forms)


def as_names(names: object, argument: str) -> tuple[str, ...]:
    listed = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    if not all(isinstance(name, str) and name for name in listed):
        raise DataError(f"{argument} must be a list of field names such as ['flow.heat'], not {names!r}")
    return tuple(map(str, listed))


def require_names(names: Iterable[str], full_names: Collection[str], reason: str) -> None:
    """Raise DataError for a name that matches no field. `reason` is the start of the message."""
    for name in names:
        if name not in PLACES and not any(matches_any(full_name, [name]) for full_name in full_names):
            choices = full_names if name.startswith(PLACES) else [without_place(n) or n for n in full_names]
            hint = suggest(name, dict.fromkeys(choices))
            raise DataError(f"{reason} {name!r}. {hint}", code=Code.MISSING_FIELD)


def named_leaves(group: TensorDict, prefix: str) -> Iterator[Field]:
    """Yield the fields of a group at any depth, each named by `prefix` and its keys."""
    for key, value in group.items():
        if isinstance(value, TensorDict):
            yield from named_leaves(value, f"{prefix}.{key}")
        else:
            yield Field(f"{prefix}.{key}", value)


def vtk_normals_meant(names: Collection[str], full_names: Collection[str]) -> list[str]:
    """List the fields "Normals" that "normals" among `names` stands for, where a place has only those."""
    return [
        f"{place}.{VTK_NORMALS}"
        for place in ("point_data", "cell_data")
        if NORMALS in names or f"{place}.{NORMALS}" in names
        if f"{place}.{VTK_NORMALS}" in full_names and f"{place}.{NORMALS}" not in full_names
    ]


def fields_named(fields: Collection[Field], name: str) -> list[Field]:
    """Return the fields that have this name, full or short, or else VTK's normals if it stands for those."""
    if found := [each for each in fields if name in (each.name, without_place(each.name))]:
        return found
    meant = vtk_normals_meant([name], [each.name for each in fields])
    return [each for each in fields if each.name in meant]


def find_field(group: TensorDict, place: str, name: str) -> Field | None:
    """Return the one field of a place that has this name, full or short. A group's name finds nothing."""
    found = fields_named(list(named_leaves(group, place)), name)
    if len(found) > 1:
        raise DataError(f"{name!r} is the name of {len(found)} fields in {place}", code=Code.BAD_FIELD)
    return found[0] if found else None


def rewrite_group(group: TensorDict, prefix: str, function: Callable[[Field], Any]) -> TensorDict:
    """Return the group with `function(field)` as the value of each field. None drops the field."""
    values = {}
    for key, value in group.items():
        if isinstance(value, TensorDict):
            inner = rewrite_group(value, f"{prefix}.{key}", function)
            # A group goes with the last of its fields.
            if len(inner.keys()) or not len(value.keys()):
                values[key] = inner
        elif (leaf := function(Field(f"{prefix}.{key}", value))) is not None:
            values[key] = leaf
    return unchecked_fields(values, tuple(group.batch_size))

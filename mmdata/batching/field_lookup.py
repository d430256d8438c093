"""Find the one field that a name stands for, in each part of a mesh or a domain."""

import warnings
from collections.abc import Collection, Iterable, Sequence

from mmdata.errors import Code, DataError, suggest
from mmdata.mesh.any_mesh import fields_of
from mmdata.mesh.domain import AnyMesh, DomainMesh
from mmdata.mesh.mesh import Mesh
from mmdata.mesh.tensors.equality import identical
from mmdata.mesh.tensors.named_fields import PLACES, Field, find_field, matches_any, without_place

_KINDS = {"point_data": "point field", "cell_data": "cell field", "global_data": "global value"}
_CELL_DATA = "cell_data."


def named_parts(mesh: AnyMesh) -> dict[str, Mesh]:
    """Return the parts in their order, each by what a message calls it."""
    if not isinstance(mesh, DomainMesh):
        return {"a mesh": mesh}
    boundaries = {f"the boundary {name!r}": part for name, part in mesh.boundaries.items()}
    return {"the interior": mesh.interior} | boundaries


def n_rows(part: Mesh, place: str) -> int:
    return part.n_cells if place == "cell_data" else part.n_points


def parts_lacking(mesh: AnyMesh, found: Collection[str], place: str = "point_data") -> list[str]:
    """List the parts that have rows in this place, and are not among those where a field was `found`."""
    return [owner for owner, part in named_parts(mesh).items() if n_rows(part, place) and owner not in found]


class MissingFieldWarner:
    """Warns once for each field that only some parts of a domain have."""

    def __init__(self) -> None:
        self._names: set[str] = set()

    def warn(self, name: str, parts: Sequence[str], marks: str) -> None:
        """`parts` are those that lack the field, and `marks` is the batch's key that says so."""
        if parts and name not in self._names:
            self._names.add(name)
            warnings.warn(
                f"the field {name!r} is missing in {' and '.join(parts)} of a domain. There it has zeros, "
                f"which {marks!r} marks",
                stacklevel=1,
            )


def find_in_parts(mesh: AnyMesh, name: str, place: str) -> dict[str, Field]:
    """Return the point or cell field of each part that has it. Empty parts count only if all are empty."""
    parts = named_parts(mesh)
    filled = {owner: part for owner, part in parts.items() if n_rows(part, place)} or parts
    found = {owner: find_field(getattr(part, place), place, name) for owner, part in filled.items()}
    return {owner: field for owner, field in found.items() if field is not None}


def find_on_points(mesh: AnyMesh, name: str) -> dict[str, Field]:
    """Return the point field of each part that has it, or the one that sampling made of a cell field."""
    found = find_in_parts(mesh, name, "point_data")
    if not found and name.startswith(_CELL_DATA):
        found = find_sampled_cell_field(mesh, name)
    for owner, part in named_parts(mesh).items():
        # Zeros here would hide values that the part does have.
        if owner not in found and part.n_cells and find_field(part.cell_data, "cell_data", name):
            raise DataError(
                f"{owner} has no point field {name!r}, only a cell field: SamplePoints puts it on the points",
                code=Code.MISSING_FIELD,
            )
    if not found:
        raise no_such_field(mesh, name, ["point_data"])
    return found


def find_sampled_cell_field(mesh: AnyMesh, name: str) -> dict[str, Field]:
    """Follow "cell_data.p" into the clouds, where sampling calls it "p", or "cell_p" if that was taken."""
    short = name.removeprefix(_CELL_DATA)
    # A cloud that still has the cell field, with no rows, lost its cells to a slice and was not sampled.
    clouds = {
        owner
        for owner, part in named_parts(mesh).items()
        if not part.n_cells and find_field(part.cell_data, "cell_data", name) is None
    }

    def in_clouds(prefix: str) -> dict[str, Field]:
        found = find_in_parts(mesh, f"point_data.{prefix}{short}", "point_data")
        return {owner: field for owner, field in found.items() if owner in clouds}

    plain, prefixed = in_clouds(""), in_clouds("cell_")
    if prefixed and (plain.keys() - prefixed.keys() or in_clouds("cell_cell_")):
        raise DataError(
            f"cannot tell which point field of the cloud was {name!r}. Put SelectFields before the sampling, "
            "so that no point field has the cell field's name",
            code=Code.BAD_FIELD,
        )
    if plain and not prefixed:
        warnings.warn(
            f"{name!r} is read from the point field {short!r}, as sampling names it. A cloud does not show "
            f"whether that came from cells: if it is the field that you mean, name it {short!r}",
            stacklevel=1,
        )
    return prefixed or plain


def find_global(mesh: AnyMesh, name: str) -> Field:
    """Return a global value. A domain's own comes first, and else the one that its parts agree on."""
    if (own := find_field(mesh.global_data, "global_data", name)) is not None:
        return own
    in_parts = (find_field(part.global_data, "global_data", name) for part in named_parts(mesh).values())
    if not (found := [field for field in in_parts if field is not None]):
        raise no_such_field(mesh, name, ["global_data"])
    if not all(identical(field.value, found[0].value) for field in found[1:]):
        reason = f"the parts of a domain differ in the global value {name!r}, and it has none of its own"
        raise DataError(reason, code=Code.BAD_FIELD)
    return found[0]


def no_such_field(mesh: AnyMesh, name: str, places: Sequence[str]) -> DataError:
    """Return the error for a name that matches no field in these places, with what else it may mean."""
    everywhere = list(dict.fromkeys(field.name for field in fields_of(mesh)))
    here = [each for each in everywhere if each.startswith(tuple(places))]
    if members := _matching(here, name):
        hint = f"It is a group: name each of its fields, such as {members[0]!r}"
    elif elsewhere := _matching(everywhere, name):
        hint = f"It has {elsewhere[0]!r}, which is a {_KINDS[elsewhere[0].partition('.')[0]]}"
    else:
        hint = suggest(name, here if name.startswith(PLACES) else dict.fromkeys(map(without_place, here)))
    kind = _KINDS[places[0]] if len(places) == 1 else "field"
    return DataError(f"a mesh has no {kind} {name!r}. {hint}", code=Code.MISSING_FIELD)


def _matching(full_names: Iterable[str], name: str) -> list[str]:
    return [each for each in full_names if matches_any(each, [name])]

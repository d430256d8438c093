"""Gmsh files. meshio reads the geometry in a child process, and fields are placed here by their tags."""

import re
from collections import Counter
from functools import cache
from typing import Any

import numpy as np

from mmdata.errors import DataError
from mmdata.extras import require_extra
from mmdata.io.meshes.gmsh.sections import Header, Scanner, Section, split_sections
from mmdata.io.meshes.parsing.geometry import Geometry
from mmdata.io.meshes.parsing.isolation import read_isolated
from mmdata.io.meshes.parsing.text import decode, whole_numbers
from mmdata.io.meshes.parsing.times import choose_time
from mmdata.io.meshes.source import Source
from mmdata.mesh.splitting.cells import Cells, split_cells
from mmdata.mesh.splitting.ragged import Array, Fields, Ragged
from mmdata.mesh.splitting.shapes import SHAPE_OF_TYPE

_READER = "mmdata.io.meshes.gmsh.child"
_GEOMETRY = ("PhysicalNames", "Nodes", "Elements")
_FIELDS = ("NodeData", "ElementData")
_KNOWN = {"MeshFormat", "Comments", "Entities", *_FIELDS, *_GEOMETRY}
_BINARY = re.compile(rb"\$MeshFormat\s+\S+[ \t]+1\b")
# meshio holds each number of a text file as a Python object.
_GROWTH = 256


def read_gmsh(source: Source) -> Geometry:
    require_extra("meshio")
    sections = list(split_sections(_without_blank_lines(source.data)))
    header = Header.of(_only_section(sections, "MeshFormat"))
    node_tags = header.node_tags(_only_section(sections, "Nodes"))
    element_tags = _read_element_tags(_only_section(sections, "Elements"), header, node_tags)
    if others := sorted({section.name for section in sections} - _KNOWN):
        source.warn(f"left out the sections {others[:10]}")
    arrays = _read_with_meshio(sections, header)
    if (len(node_tags), len(element_tags)) != (len(arrays["points"]), len(arrays["types"])):
        raise DataError("the counts of its nodes and elements do not fit their lines")
    cells = Cells(arrays["types"], Ragged(arrays["corners"], arrays["sizes"]))
    simplices, parents = split_cells(arrays["points"], cells, source.warn)
    if header.version == "2" and len(np.unique(arrays["labels"].get("gmsh:physical", []))) > 1:
        _warn_of_repeats(simplices, source)
    cell_data = _read_groups(sections, header, arrays) | arrays["labels"]
    sections = _at_time(sections, source.options.time)
    cell_data |= _read_fields(sections, "ElementData", element_tags, header, source)
    return Geometry(
        arrays["points"],
        simplices=simplices,
        point_data=_read_fields(sections, "NodeData", node_tags, header, source),
        face_data={name: values[parents] for name, values in cell_data.items() if len(parents)},
        global_data={"gmsh:physical_names": arrays["names"]} if arrays["names"] else {},
    )


def _without_blank_lines(data: bytes) -> bytes:
    """Convert a text file to UTF-8 without empty lines, as meshio needs."""
    return data if _BINARY.search(data[:65536]) else re.sub(r"\n\s*\n", "\n", decode(data)).encode()


def _only_section(sections: list[Section], name: str) -> Section:
    found = [section for section in sections if section.name == name]
    if len(found) != 1:
        raise DataError(f"has {len(found)} ${name} sections, not one; it is cut off, or is not a Gmsh mesh")
    return found[0]


@cache
def _nodes_per_type() -> dict[int, int]:
    return dict(read_isolated(f"{_READER}:count_nodes", b"", 0))


def _read_element_tags(section: Section, header: Header, node_tags: Array) -> Array:
    """Return the elements' tags, after checking that all the nodes that they name exist."""
    if not (tables := header.element_tables(section, _nodes_per_type())):
        raise DataError("holds no elements")
    _positions(np.concatenate([table[:, 1:].reshape(-1) for table in tables]), node_tags, "node")
    return np.concatenate([table[:, 0] for table in tables])


def _read_with_meshio(sections: list[Section], header: Header) -> Any:
    # Gmsh writes version 4.0 as "4", which meshio takes for 4.1.
    old = _only_section(sections, "MeshFormat").body.split(None, 1)[1]
    format_section = bytes(Section("MeshFormat", header.version.encode() + b" " + old, 1))
    kept = (bytes(section) for section in sections if section.name in _GEOMETRY)
    return read_isolated(f"{_READER}:read_arrays", format_section + b"".join(kept), _GROWTH)


def _read_groups(sections: list[Section], header: Header, arrays: dict[str, Any]) -> Fields:
    """Return each element's physical group in version 4. As in version 2, 0 stands for none."""
    if header.version == "2" or not any(section.name == "Entities" for section in sections):
        return {}
    groups = header.physical_groups(_only_section(sections, "Entities"))
    types, entities = arrays["types"], arrays["labels"]["gmsh:geometrical"]
    firsts = np.flatnonzero(np.r_[True, (types[1:] != types[:-1]) | (entities[1:] != entities[:-1])])
    found = [groups.get((SHAPE_OF_TYPE[types[i]].dimension, entities[i]), 0) for i in firsts]
    return {"gmsh:physical": np.repeat(found, np.diff(firsts, append=len(types)))} if any(found) else {}


def _warn_of_repeats(simplices: Array, source: Source) -> None:
    """Warn of repeated cells: version 2 writes an element once for each of its physical groups."""
    rows = simplices[np.lexsort(simplices.T)]
    if repeats := np.count_nonzero((rows[1:] == rows[:-1]).all(axis=1)):
        source.warn(f"{repeats} cells repeat others, for a second physical group; select by 'gmsh:physical'")


def _positions(wanted: Array, tags: Array, what: str) -> Array:
    order = np.argsort(tags)
    if not len(tags) or tags.min() < 1 or not np.diff(tags[order]).all():
        raise DataError(f"its {what} tags are not distinct numbers from 1 up")
    positions = order[np.searchsorted(tags[order], wanted).clip(max=len(tags) - 1)]
    if (unknown := tags[positions] != wanted).any():
        raise DataError(f"{what} {wanted[unknown][0]} is out of range: no {what} has that tag")
    return np.asarray(positions)


def _at_time(sections: list[Section], wanted: float | None) -> list[Section]:
    """Keep the fields of the wanted time, and those that the file gives for one time only."""
    if wanted is None:
        return sections
    fields = [(each, *_split_field_header(each)[:2]) for each in sections if each.name in _FIELDS]
    n_times = Counter(name for name, _ in {(name, own) for _, name, own in fields})
    changing = [own for _, name, own in fields if n_times[name] > 1]
    time = choose_time(changing or [own for _, _, own in fields], wanted)
    return [each for each, name, own in fields if own == time or n_times[name] == 1]


def _read_fields(sections: list[Section], kind: str, tags: Array, header: Header, source: Source) -> Fields:
    """Read the last time step of each field, with NaN where the file gives no value."""
    fields: Fields = {}
    steps: dict[str, int] = {}
    for section in (section for section in sections if section.name == kind):
        name, _, (step, width, count), records = _split_field_header(section)
        numbers = Scanner(records, header.is_binary)
        owners, values = numbers.rows(count, ("i4", 1), ("f8", width))
        numbers.finish()
        if name in steps and steps[name] != step:
            source.warn(f"left out the earlier time steps of {name!r}")
        # The partitions of one time step are sections of their own.
        if steps.get(name) != step or fields[name].shape[1] != width:
            if (len(fields) + 1) * len(tags) * width > _GROWTH * len(source.data):
                raise DataError(f"the field {name!r} claims far more values than the file holds")
            fields[name], steps[name] = np.full((len(tags), width), np.nan), step
        fields[name][_positions(whole_numbers(owners[:, 0], "a tag"), tags, kind[:-4].lower())] = values
    return {name: values[:, 0] if values.shape[1] == 1 else values for name, values in fields.items()}


def _split_field_header(section: Section) -> tuple[str, float, list[int], Section]:
    """Return a field's name, its time, its step, width and count, and its records. The header is text."""
    rest, line, groups = section.body, section.first_line, []
    try:
        for _ in ("strings", "reals", "integers"):
            count, rest = rest.split(b"\n", 1)
            *group, rest = (rest + b"\n").split(b"\n", max(int(count), 0))
            groups.append(group)
            line += 1 + len(group)
        step, width, n_records = map(int, groups[2][:3])
        time = float(groups[1][0]) if groups[1] else 0.0
    except (ValueError, OverflowError):
        raise DataError(f"the header of a ${section.name} section is damaged") from None
    name = decode(groups[0][0]).strip().strip('"') if groups[0] else section.name
    return name, time, [step, width, n_records], Section(section.name, rest, line)

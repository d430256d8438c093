"""Abaqus input, through meshio. This runs in a child process.

meshio keeps only the last *NODE, stops at a comment, knows few element types, and ignores parts and their
places. So it gets each part alone, reduced to one list of nodes and to elements of types that it knows.
"""

import io
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import meshio
import numpy as np

from mmdata.errors import DataError
from mmdata.io.meshes.parsing.meshio_cells import corner_arrays

# Each family of types, and for each of its node counts the type of that shape that meshio knows.
_FAMILIES = {
    r"(?:[A-Z]*C3D|COH3D|SC|CSS)(\d+)": {
        4: "C3D4",
        6: "C3D6",
        8: "C3D8",
        10: "C3D10",
        15: "C3D15",
        20: "C3D20",
    },
    r"(?:CPS|CPEG?|CGAX|[A-Z]*CAX|[A-Z]*C2D|COH2D|COHAX|(?:SF)?M3D|R3D|D?S|STRI)(\d)": {
        3: "S3",
        4: "S4",
        6: "STRI65",
        8: "S8R",
        9: "S9R5",
    },
    r"(?:T[23]D|RB?[23]D|RAX|DC1D)([23])": {2: "T3D2", 3: "T3D3"},
    r"(?:B[23]|PIPE[23]|[SM]AX)([123])": {1: "T3D2", 2: "T3D3", 3: "T3D2"},
}
_GENERATORS = ("NGEN", "NFILL", "NCOPY", "NMAP", "ELGEN", "ELCOPY", "IMPORT", "SYMMETRICMODELGENERATION")


@dataclass
class _Part:
    nodes: list[str] = field(default_factory=list)
    elements: list[str] = field(default_factory=list)


def read_arrays(file: str) -> dict[str, Any]:
    parts, instances, losses = _sort_keywords(Path(file).read_text("utf-8"))
    read = {key: _read_part(part) for key, part in parts.items() if part.nodes or part.elements}
    placed = [(name, read[key], rows) for name, key, rows in instances if key in read]
    if not placed:
        raise DataError("has no *NODE, so it is no Abaqus mesh")
    meshes = [meshio.Mesh(_moved(mesh.points, rows), mesh.cells) for _, mesh, rows in placed]
    arrays: dict[str, Any] = corner_arrays(meshes) | {"labels": {}, "names": {}, "losses": losses}
    named = [(name, sum(map(len, mesh.cells))) for name, mesh, _ in placed if mesh.cells]
    if len(named) > 1:
        names, counts = zip(*named, strict=True)
        arrays["labels"]["instance"] = np.repeat(np.arange(len(names), dtype=np.int32), counts)
        arrays["names"]["instance_names"] = list(names)
    return arrays


def _sort_keywords(text: str) -> tuple[dict[str, _Part], list[tuple[str, str, list[str]]], list[str]]:
    """Return the parts, the instances with their part and the rows that place them, and what is left out."""
    parts, instances, unknown = defaultdict[str, _Part](_Part), list[tuple[str, str, list[str]]](), set()
    current = ""
    text = re.sub(r"(?m)^[ \t]*\*\*.*\n?", "", text)
    for block in re.split(r"(?m)^[ \t]*\*", text)[1:]:
        keyword, settings, rows = _split_block(block)
        is_local = (keyword == "SYSTEM" and rows) or (
            keyword == "NODE" and settings.get("SYSTEM", "R") not in "Rr"
        )
        if keyword in _GENERATORS or is_local or (keyword == "INSTANCE" and "PART" not in settings):
            raise DataError(
                f"places nodes with *{block.splitlines()[0].strip()[:60]}, which meshio would ignore; "
                "import it into Abaqus/CAE and write the input file again"
            )
        if keyword == "PART":
            parts[current := f"part {settings.get('NAME', '').upper()}"] = _Part()
        elif keyword == "INSTANCE":
            if (part := f"part {settings['PART'].upper()}") not in parts:
                raise DataError(f"has an instance of {settings['PART']!r}, but no such part")
            # An independent instance holds its own mesh.
            current = f"instance {len(instances)}"
            instances += [(settings.get("NAME", current), key, rows) for key in (part, current)]
        elif keyword in ("ENDPART", "ENDINSTANCE"):
            current = ""
        elif keyword == "NODE":
            parts[current].nodes += map(_plain_node, rows)
        elif keyword == "ELEMENT" and rows:
            if plain := _plain_elements(kind := settings.get("TYPE", "").upper(), rows):
                parts[current].elements.append(plain)
            else:
                unknown.add(kind)
    if current:
        raise DataError("ends inside a part or an instance; the file may be cut off")
    if not instances:
        instances = [(key.removeprefix("part "), key, []) for key in parts if key]
    losses = [f"left out the elements of the types {sorted(unknown)}"] if unknown else []
    return parts, [*instances, ("assembly", "", [])], losses


def _split_block(block: str) -> tuple[str, dict[str, str], list[str]]:
    line, _, data = re.sub(r",[ \t]*\n(?=[ \t]*[A-Za-z][\w ]*=)", ",", block).partition("\n")
    pairs = re.findall(r',([^,=]+)=\s*("[^"]*"|[^,]*)', line)
    settings = {key.strip().upper(): value.strip().strip('"') for key, value in pairs}
    keyword = "".join(line.partition(",")[0].upper().split())
    return keyword, settings, [row for row in data.split("\n") if row.strip(", \t")]


def _numbers(row: str, count: int) -> list[str]:
    """Return a row's first numbers. One that is left blank is zero."""
    words = row.upper().replace("D", "E").split(",")
    return [word.strip() or "0" for word in (*words, *[""] * count)[:count]]


def _plain_node(row: str) -> str:
    if not 2 <= len(row.split(",")) <= 8:
        raise DataError(f"the node {row.strip()[:60]!r} is not a number and coordinates, with commas between")
    return ",".join(_numbers(row, 4))


def _plain_elements(kind: str, rows: list[str]) -> str | None:
    for family, types in _FAMILIES.items():
        if (found := re.match(family, kind)) and (known := types.get(int(found[1]))):
            if known.startswith("T3D"):
                # A beam's middle node lies between its ends, and a node that turns it may follow them.
                ends = (_numbers(row, int(known[-1]) + 1) for row in rows)
                known, rows = "T3D2", [f"{each[0]},{each[1]},{each[-1]}" for each in ends]
            return "\n".join([f"*ELEMENT,TYPE={known}", *(row.strip(", \t") for row in rows)])
    return None


def _read_part(part: _Part) -> Any:
    try:
        return meshio.abaqus.read(io.StringIO("\n".join(["*NODE", *part.nodes, *part.elements, ""])))
    except KeyError as error:
        raise DataError(f"an element has the node {error.args[0]}, which is not defined") from None


def _moved(points: Any, rows: list[str]) -> Any:
    """Shift by an instance's first row, then turn about the axis between the two points of its second."""
    if rows:
        points = points + np.array(_numbers(rows[0], 3), float)
    if len(rows) > 1:
        start, end, (degrees,) = np.split(np.array(_numbers(rows[1], 7), float), [3, 6])
        axis, arms, angle = (end - start) / np.linalg.norm(end - start), points - start, np.radians(degrees)
        along = np.outer(arms @ axis, axis)
        points = start + along + (arms - along) * np.cos(angle) + np.cross(axis, arms) * np.sin(angle)
    return points

"""Nastran bulk data, through meshio. This runs in a child process.

meshio passes over elements in large fields, takes a shell's angle and offset for nodes, and ignores
coordinate systems. So it gets only nodes and elements, in free fields that end with the last corner.
"""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import meshio
import numpy as np

from mmdata.errors import DataError
from mmdata.io.meshes.decks.nastran_systems import plain_real, to_basic
from mmdata.io.meshes.parsing.meshio_cells import corner_arrays

# For each shape, the card that meshio reads, its number of corners, and the cards that start with those.
_SHAPES = (
    ("CROD", 2, ("CTUBE", "CBAR", "CBEAM")),
    ("CTRIA3", 3, ("CTRIA6", "CTRIAR", "CTRIAX", "CTRAX3", "CTRAX6")),
    ("CTRIA3", 3, ("CPLSTN3", "CPLSTN6", "CPLSTS3", "CPLSTS6")),
    ("CQUAD4", 4, ("CQUAD", "CQUAD8", "CQUAD9", "CQUADR", "CQUADX", "CQUADX4", "CQUADX8", "CSHEAR")),
    ("CQUAD4", 4, ("CPLSTN4", "CPLSTN8", "CPLSTS4", "CPLSTS8")),
    ("CTETRA", 4, ()),
    ("CPYRAM", 5, ("CPYRA",)),
    ("CPENTA", 6, ()),
    ("CHEXA", 8, ()),
)
_SHAPE_OF = {name: (known, count) for known, count, others in _SHAPES for name in (known, *others)}
_SYSTEMS = ("CORD2R", "CORD2C", "CORD2S")
_USED = {"GRID", "GRDSET", *_SYSTEMS, *_SHAPE_OF}
_OTHER_ELEMENT = re.compile(r"C(?!ORD|SET|SSCHD|SUPER|LOAD|REEP|ONTACT|END)[A-Z]\w+")


def read_arrays(file: str) -> dict[str, Any]:
    *settings, bulk = re.split(r"(?m)^[ \t]*BEGIN[ \t]+BULK.*", Path(file).read_text("utf-8").upper())
    bulk, *end = re.split(r"(?m)^[ \t]*ENDDATA", bulk, maxsplit=1)
    if len(settings) > 1 or re.search(r"(?m)^[ \t]*BEGIN\b", bulk):
        raise DataError("has several sections of bulk data, such as superelements; export it as one")
    losses = ["has no ENDDATA; the file may be cut off"] if settings and not end else []
    cards = list(_cards(bulk))
    if unknown := {card[0] for card in cards if card[0] not in _USED and _OTHER_ELEMENT.fullmatch(card[0])}:
        losses.append(f"left out the cards {sorted(unknown)}")
    grids = _grids(cards)
    nodes = (",".join(["GRID", str(number), "", *place[1:]]) for number, place in grids.items())
    elements = (_plain_element(*card) for card in cards if card[0] in _SHAPE_OF)
    try:
        mesh = meshio.nastran.read(io.StringIO("\n".join(["BEGIN BULK", *nodes, *elements, "ENDDATA\n"])))
    except KeyError as error:
        raise DataError(f"an element has the GRID {error.args[0]}, which is not defined") from None
    systems = {int(card[1]): card for card in cards if card[0] in _SYSTEMS}
    used = np.array([int(place[0]) for place in grids.values()])
    for number in np.unique(used).tolist():
        mesh.points[used == number] = to_basic(mesh.points[used == number], number, systems)
    labels = {name: np.concatenate(blocks) for name, blocks in mesh.cell_data.items()}
    return corner_arrays([mesh]) | {"labels": labels, "names": {}, "losses": losses}


def _grids(cards: list[list[str]]) -> dict[int, list[str]]:
    """Return each node's coordinate system and coordinates."""
    default = next((card[2] for card in cards if card[0] == "GRDSET"), "") or "0"
    grids: dict[int, list[str]] = {}
    for _, number, system, *fields in (card for card in cards if card[0] == "GRID"):
        place = [system or default, *map(plain_real, fields[:3])]
        if grids.setdefault(int(number), place) != place:
            raise DataError(f"GRID {number} is defined twice, in different places")
    if not grids:
        raise DataError("has no GRID cards, so it is no Nastran mesh")
    return grids


def _plain_element(name: str, number: str, property_id: str, *nodes: str) -> str:
    known, n_corners = _SHAPE_OF[name]
    if not all(nodes[:n_corners]):
        raise DataError(f"{name} {number} has fewer than {n_corners} nodes")
    return ",".join([known, number, property_id or number, *nodes[:n_corners]])


def _cards(bulk: str) -> Iterator[list[str]]:
    """Yield each card's name and at least twelve fields, with the lines that continue it."""
    cards: list[list[str]] = []
    for whole in bulk.split("\n"):
        if not (line := re.split(r"\$|^#|^//", whole, maxsplit=1)[0].expandtabs()).strip():
            continue
        is_free = "," in line[:10]
        start = (line.partition(",")[0] if is_free else line[:8]).strip()
        count, width = (4, 16) if "*" in start else (8, 8)
        fields = line.split(",")[1:] if is_free else [line[i : i + width] for i in range(8, 72, width)]
        # The field after the last of a line only marks the next line, unless a free line runs on.
        if len(fields) <= count or (not fields[count].strip().isdigit() and "." not in fields[count]):
            fields = [*fields, *[""] * count][:count]
        fields = [each.strip() for each in fields]
        name = start.rstrip("* ")
        is_odd = " " in name or any(each.startswith(("=", "*")) for each in fields)
        if start.startswith("=") or (is_odd and name.partition(" ")[0] in _USED):
            raise DataError(f"the line {line.strip()[:40]!r} repeats another or is out of its columns")
        if name and name[0] not in "+*":
            cards.append([name, *fields])
        elif cards:
            cards[-1] += fields
    return ([*card, *[""] * 12] for card in cards)

"""Tecplot's text files. VTK reads any numbers into a zone without a check, so each zone is checked here."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from vtkmodules.vtkIOGeometry import vtkTecplotReader

from mmdata.errors import DataError
from mmdata.io.meshes.parsing.times import choose_time
from mmdata.io.meshes.vtk.pipeline import Log, read_at
from mmdata.mesh.splitting import shapes

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[ED][-+]?\d+)?"
_NAME = re.compile(r""""((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s,]+)""")
# Such as x, CoordinateX, X-coordinate, "X [m]" and x/c.
_AXIS = re.compile(r"(?i)(?:coord[a-z]*[ _-]?)?([xyz])(?:[ _-]?coord[a-z]*)?\s*(?:[\[(].*|/\s*\w+)?")
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')
_ZONE = re.compile(r"(?im)^[ \t]*ZONE\b")
_FIRST_VALUE = re.compile(r"(?m)^[ \t]*[-+.\d]")
_RECORDS = r"^[ \t]*(?:TEXT|GEOMETRY|CUSTOMLABELS|\w+AUXDATA|TITLE|FILETYPE|VARIABLES)\b"
_OTHER_RECORD = re.compile(f"(?im){_RECORDS}")
_VARIABLES = re.compile(rf"(?ism)\bVARIABLES\s*=(.*?)(?={_RECORDS}|\Z)")
_TINY = re.compile(r"(?<![\d.])[\d.]++E-0*(?:[3-9]\d|[1-9]\d\d)\b")
_SHARED = re.compile(r"\b(VARSHARELIST|CONNECTIVITYSHAREZONE|PASSIVEVARLIST|D) *=")


def read(file: str, time: float | None) -> dict[str, Any]:
    """`file` is a copy in UTF-8, which is overwritten with each zone in turn."""
    start, *zones = _ZONE.split(re.sub(r"(?m)^[ \t]*#.*\n", "", Path(file).read_text("utf-8")))
    if not zones or not (variables := _VARIABLES.search(start)):
        raise DataError("is no Tecplot text file, which has a VARIABLES line and then a ZONE line")
    names = _names_in(variables[1])
    axes = _axes_among(names)
    zones, time = _zones_at(zones, time)
    tree: dict[str, Any] = {"blocks": [], "global_data": {}, "losses": []}
    for number, zone in enumerate(zones, 1):
        try:
            tree["blocks"].append(_read_zone(file, names, axes, zone, f"zone {number}"))
        except DataError as error:
            raise DataError(f"zone {number} {error.reason}") from None
    if time is not None:
        tree["global_data"]["TimeValue"] = np.array([time])
    return tree


def _names_in(text: str) -> list[str]:
    names: list[str] = []
    for number, found in enumerate(_NAME.findall(text), 1):
        name = "".join(found).strip()
        names.append(name if name and name not in names else f"{name} ({number})".strip())
    return names


def _axes_among(names: list[str]) -> dict[str, str]:
    """Name the variable of each axis. VTK would also take an intensity I or an energy K for one."""
    axes = {found[1].upper(): name for name in reversed(names) if (found := _AXIS.fullmatch(name))}
    if not axes and names[:2] == ["I", "J"]:
        axes = {axis: name for axis, name in zip("XYZ", "IJK", strict=True) if name in names[:3]}
    if len(axes) < 2:
        raise DataError(f"has the variables {names[:12]}; call its coordinates X, Y and Z")
    return axes


def _split(zone: str) -> tuple[str, str]:
    """Return a zone's header, in capitals and without its strings, and its numbers."""
    first = found.start() if (found := _FIRST_VALUE.search(zone)) else len(zone)
    header = re.sub(r"\bAUXDATA\s+\S+\s*=|\bT\s*=\s*[^\s,]*", "", _QUOTED.sub('""', zone[:first]).upper())
    return header.replace('""', ""), _OTHER_RECORD.split(zone[first:], 1)[0]


def _setting(header: str, name: str, value: str = r"\w+") -> str | None:
    return found[1] if (found := re.search(rf"\b(?:{name})\s*=\s*({value})", header)) else None


def _zones_at(zones: list[str], wanted: float | None) -> tuple[list[str], float | None]:
    """Keep the zones of one time, and the static ones: those of no strand, where others have a strand."""
    headers = [_split(zone)[0] for zone in zones]
    strands = [int(_setting(header, "STRANDID", r"\d+") or 0) for header in headers]
    stated = [_setting(header, "SOLUTIONTIME", _NUMBER) for header in headers]
    has_strands = any(strands)
    pairs = zip(stated, strands, strict=True)
    times = [float(t.replace("D", "E")) if t and (s or not has_strands) else None for t, s in pairs]
    time = choose_time([each for each in times if each is not None], wanted)
    return [zone for zone, own in zip(zones, times, strict=True) if own in (None, time)], time


def _read_zone(file: str, names: list[str], axes: dict[str, str], zone: str, name: str) -> dict[str, Any]:
    header, body = _split(zone)
    if shared := _SHARED.search(header):
        raise DataError(f"uses {shared[1]}, which VTK does not read; export it without sharing, or as CGNS")
    body = _plain_numbers(body)
    count = len(body.split())
    # VTK knows no segments, so each becomes a triangle that repeats its end.
    n_segments = int(_setting(header, "E|ELEMENTS", r"\d+") or 0) if "LINESEG" in header else 0
    if n_segments:
        values, *ends = body.rsplit(maxsplit=2 * n_segments)
        body = "\n".join([values, *(f"{a} {b} {b}" for a, b in zip(ends[::2], ends[1::2], strict=False))])
    header = _plain_header(header.replace("LINESEG", "TRIANGLE"), count // len(names))
    # VTK alters names, and wants the coordinates first. So it gets names by position, which are undone below.
    own = dict(
        zip([*"XYZ"[: len(axes)], *(f"V{n}" for n in range(len(axes), len(names)))], names, strict=True)
    )
    Path(file).write_text(f"VARIABLES = {' '.join(own)}\nZONE {header}\n{body}\n", "utf-8")
    log, reader = Log(), vtkTecplotReader()
    reader.SetFileName(file)
    tree = read_at(reader, None, file, log)
    block: dict[str, Any] = tree["blocks"][-1]
    if tree["losses"] or not len(block["points"]):
        raise DataError(". ".join(["is no grid that VTK reads", *tree["losses"]]))
    if n_segments:
        corners, sizes = block["nodes"]
        block["nodes"] = [corners.reshape(-1, 3)[:, :2].reshape(-1), sizes - 1]
        block["types"] = np.full_like(block["types"], shapes.VTK_TYPES[shapes.SEGMENT][0])
    fields = dict(zip("XYZ", block["points"].T, strict=True)) | block["point_data"]
    block["point_data"] = {own[key]: values for key, values in fields.items() if key in own}
    block["cell_data"] = {own[key]: values for key, values in block["cell_data"].items()}
    if "FEPOLY" not in header:
        _check_count(block, count)
    zeros = np.zeros_like(fields["X"])
    block["points"] = np.column_stack(
        [block["point_data"].pop(axes[a]) if a in axes else zeros for a in "XYZ"]
    )
    title = re.search(r'(?i)\bT\s*=\s*(?:"(.*?)"|([^\s,]+))', zone[:4096])
    return block | {"path": [((title and (title[1] or title[2])) or "").strip() or name]}


def _plain_numbers(body: str) -> str:
    # Fortran writes 1.0D+00 and 1.0-100, which VTK would both read as 1.
    body = body.upper().replace("D", "E").replace(",", " ")
    body = re.sub(r"([-+])(?<=\d.)(?=\d{3}\s)", r"E\1", body + "\n")
    if odd := re.search(r"[^-+.\dE\s]\S*", body.replace("NAN", "").replace("INF", "")):
        raise DataError(f"has {odd[0][:20]!r} among its numbers; write each value out")
    # VTK stops at a plus sign, and at a number that is too small for float32.
    body = body.replace("+", "")
    return _TINY.sub(lambda found: found[0] if float(found[0]) > np.finfo(np.float32).tiny else "0", body)


def _plain_header(header: str, n_rows: int) -> str:
    """Keep only a zone's sizes, type and packing, each spelled in the one way that VTK reads rightly."""
    kind = _setting(header, "ZONETYPE")
    packing = _setting(header, "F|DATAPACKING") or ("BLOCK" if kind else "POINT")
    if shape := _setting(header, "ET"):
        kind = f"FE{shape}"
    elif packing.startswith("FE") and not kind:
        kind = "FEQUADRILATERAL"
    sizes = dict(re.findall(r"(?<![A-Z])([IJKNE]|NODES|ELEMENTS|FACES|\w*NUM\w+)\s*=\s*(\d+)", header))
    if kind in (None, "ORDERED"):
        extent = [int(sizes.get(axis, 1)) for axis in "IJK"] if sizes else [n_rows]
        # VTK passes over a zone that is a mere list of points, unless each point is called an element.
        if math.prod(extent) == max(extent):
            return f"N={max(extent)} E={max(extent)} F=FE{packing}"
    words = [f"{name}={size}" for name, size in sizes.items()]
    words += [] if kind in (None, "ORDERED") else [f"ZONETYPE={kind}"]
    words += [f"DATAPACKING={packing.removeprefix('FE')}", _plain_locations(header)]
    return " ".join(words)


def _plain_locations(header: str) -> str:
    """List the variables that lie in cells one by one, since VTK fails on a range of nodal ones."""
    given = _setting(header, "VARLOCATION", r"\([^)]*") or ""
    if "[" in given:
        ranges = re.findall(r"(\d{1,4})(?:\s*-\s*(\d{1,4}))?(?=[^\]]*\]\s*=\s*CELL)", given)
        numbers = [number for low, high in ranges for number in range(int(low), int(high or low) + 1)]
    else:
        numbers = [n for n, place in enumerate(re.findall(r"\w+", given), 1) if place != "NODAL"]
    return f"VARLOCATION=([{','.join(map(str, numbers))}]=CELLCENTERED)" if numbers else ""


def _check_count(block: dict[str, Any], count: int) -> None:
    taken = sum(values.size for place in ("point_data", "cell_data") for values in block[place].values())
    corners, sizes = block["nodes"]
    taken += 0 if block["is_structured"] or (sizes == 1).all() else len(corners)
    if count != taken:
        raise DataError(f"has {count} numbers, which does not fit its header; the file may be cut off")

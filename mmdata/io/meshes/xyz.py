"""XYZ files: a line of numbers for each point, perhaps below a count or the columns' names."""

import re

import numpy as np

from mmdata.errors import DataError
from mmdata.io.meshes.parsing.clouds import cloud_from_columns, cloud_from_table
from mmdata.io.meshes.parsing.columns import Columns, warn_of_guessed_names
from mmdata.io.meshes.parsing.dtypes import narrow
from mmdata.io.meshes.parsing.geometry import Geometry
from mmdata.io.meshes.parsing.text import Lines, decode
from mmdata.io.meshes.source import Source
from mmdata.mesh.splitting.ragged import Array

# A line that starts with a number, or with one bad cell and then only numbers, is a point and not a title.
_BAD_FIRST_CELL = r"(?!#|//)[^\s,;]++(?:[ \t,;]++[-+.\d][-+.\de]*+){2,}+[ \t,;]*+$"
_FIRST_NUMBERS = re.compile(rf"(?im)^[ \t,;]*+(?:[-+.]*+(?:\d|nan\b|inf\b)|{_BAD_FIRST_CELL})")
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|[A-Z/0]{3,8}[!?])(?=[,;\t]|\s[-+.\d])")
_ROW = re.compile(r"(?m)^[ \t]*+[^\s,;#]++[ \t,;]++[-+.\d][^#\n]*")


def read_xyz(source: Source) -> Geometry:
    text = decode(source.data)
    if not (first := _FIRST_NUMBERS.search(text)):
        raise DataError("holds no vertices: no line starts with a number")
    if "#" in text and (error := _SPREADSHEET_ERROR.search(text)):  # It would pass for a comment.
        line = text.count("\n", 0, error.start()) + 1
        raise DataError(f"line {line}: expected a number, found {error[0]!r}")
    above, first_line = text[: first.start()], text.count("\n", 0, first.start()) + 1
    lines = Lines(_separate_with_blanks(text[first.start() :], first_line), first_line)
    rows = _point_rows(lines)
    width = int(lines.sizes[rows[0]])
    lines.require(rows, lines.sizes[rows] == width, f"should have {width} numbers, like the first point")
    table = lines.table(rows, 0, width)
    if names := _column_names(above, width, source):
        warn_of_guessed_names(names, source.data, source)
        columns: Columns = dict(zip(names, table.T, strict=True))
        geometry = cloud_from_columns(columns, source)
    else:
        geometry = cloud_from_table(table, source)
    geometry.points = narrow(geometry.points)
    for name, values in geometry.point_data.items():
        if values.dtype == np.float64:
            geometry.point_data[name] = narrow(values)
    return geometry


def _separate_with_blanks(text: str, first_line: int) -> str:
    row = row_match[0] if (row_match := _ROW.search(text)) else ""
    separator = ";" if ";" in row else ","
    # Where blanks alone separate numbers, a comma is a decimal mark, which parsing reports.
    if separator not in row or any(len(cell.split()) > 1 for cell in row.split(separator)):
        return text
    if gap := re.search(rf"(?m)^[^#\n]*?(?:^|{separator})[ \t]*{separator}[ \t]*[^\s#{separator}]", text):
        line = first_line + text.count("\n", 0, gap.start())
        raise DataError(f"line {line}: a number is missing between two {separator!r}")
    return text.replace(separator, " ")


def _point_rows(lines: Lines) -> Array:
    if lines.sizes[0] > 1:
        return np.arange(len(lines))
    count = lines.numbers(np.array([0]))[0]
    if count != len(lines) - 1 or not count:
        raise DataError(
            f"line {lines.number(0)} declares {count:g} points, but {len(lines) - 1} lines follow; "
            "the file may be cut off"
        )
    return np.arange(1, len(lines))


def _column_names(above: str, width: int, source: Source) -> list[str] | None:
    """Return the names on the last line above the numbers, if it has one for each column."""
    lines = [line.strip() for line in above.split("\n") if line.strip(" \t,;")]
    last = lines[-1].lstrip("#/ \t") if lines else ""
    names = [name.strip(" \"'") for name in re.split("[,;\t]" if re.search("[,;\t]", last) else " ", last)]
    names = [name for name in names if name]
    are_names = {"x", "y"} <= {name.lower() for name in names}
    if are_names and len(set(names)) == len(names) == width:
        lines.pop()
    elif are_names and not lines[-1].startswith(("#", "//")):
        raise DataError(f"the header {last[:60]!r} should have {width} different names, one for each column")
    else:
        if are_names and len(names) > width > 3:  # CloudCompare does not quote a name that has a blank.
            source.warn(f"left out the names {last[:60]!r}, which do not fit the {width} columns")
        names = []
    if titles := [line for line in lines if not line.startswith(("#", "//"))]:
        source.warn(f"left out {len(titles)} lines above the points, from {titles[0][:40]!r} on")
    return names or None

"""The number that a cell holds, also where it is text, as every cell of a CSV is."""

import math
import numbers
import re
from decimal import Decimal

from mmdata.errors import Code, DataError
from mmdata.io.rows.row import is_null

# Stricter than float(), which also takes "1_000", "nan" and "infinity".
_INTEGER = re.compile(r"[-+]?[0-9]{1,308}")
_REAL = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_WITH_COMMA = re.compile(r"[-+]?[0-9.]*,[0-9.,]+([eE][-+]?[0-9]+)?")


def number_of(cell: object) -> int | float:
    """Return a finite number. Text that could be read in two ways, such as "1,234", is refused."""
    if is_null(cell):
        raise DataError("the cell is missing or null", code=Code.NULL_CELL)
    if isinstance(cell, str):
        if not (text := cell.strip().replace("\N{MINUS SIGN}", "-")):
            raise DataError("the cell is empty", code=Code.EMPTY_CELL)
        if _INTEGER.fullmatch(text):
            return int(text)
        if not _REAL.fullmatch(text):
            advice = ". Write it with a decimal point and no commas" if _WITH_COMMA.fullmatch(text) else ""
            raise DataError(f"expected a number, but the cell holds {cell!r:.80}{advice}")
        number = float(text)
    elif isinstance(cell, bool) or not isinstance(cell, numbers.Real | Decimal):
        raise DataError(f"expected a number, but the cell holds a {type(cell).__name__}: {cell!r:.80}")
    elif isinstance(cell, numbers.Integral):
        if int(cell).bit_length() > 1023:
            raise DataError("the integer is too large for a float")
        return int(cell)
    else:
        number = float(cell)
    if not math.isfinite(number):
        raise DataError(f"expected a finite number, but the cell holds {cell!r:.80}")
    return number

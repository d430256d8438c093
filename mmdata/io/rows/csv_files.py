"""CSV and TSV, with every cell as it was typed. pandas would turn NA into null and 007 into 7."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from mmdata.errors import Code, DataError, located
from mmdata.io.rows.text import read_text

_DELIMITERS = (",", ";", "\t", "|")
_RECORDS_TO_SNIFF = 30

# The csv module refuses cells over 128 KiB, which a long prompt can be.
csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))


class CsvTable:
    """The rows of a CSV file, held as its text and the offsets of each record.

    `column_names` are for a file without a header. With `allow_bad_rows`,
    a record of the wrong width raises when it is read, and not on opening.
    """

    def __init__(
        self,
        file: Path,
        *,
        encoding: str | None = None,
        delimiter: str | None = None,
        column_names: Sequence[str] | None = None,
        allow_bad_rows: bool = False,
    ) -> None:
        text = read_text(file, encoding)
        if excel_hint := re.match(r"sep=(.)\r?\n", text):
            delimiter, text = delimiter or excel_hint[1], text[excel_hint.end() :]
        self._text = text
        self._delimiter = delimiter or _sniff_delimiter(text, "\t" if file.suffix.lower() == ".tsv" else ",")
        self._is_spaced = _has_space_after_delimiters(text, self._delimiter)
        self._header = list(column_names or ())
        self._spans: list[tuple[int, int]] = []
        self._index(allow_bad_rows)
        self.column_names = [name for name in self._header if name]

    @located(code=Code.BAD_CSV)
    def _index(self, allow_bad_rows: bool) -> None:
        records = _records(self._text, self._delimiter, self._is_spaced)
        if not self._header:
            titles = _header_position(_first_records(self._text, self._delimiter)) or 0
            for _, _, cells in islice(records, titles + 1):
                self._header = [name.strip() for name in cells]
        if repeated := [name for name, count in Counter(self._header).items() if name and count > 1]:
            raise DataError("the header has this name twice", column=repeated[0])
        for start, stop, cells in records:
            if not allow_bad_rows:
                self._check_record(cells, len(self))
            self._spans.append((start, stop))

    def _check_record(self, cells: list[str], index: int) -> None:
        # Too many cells is the mark of an unquoted delimiter, which shifts text into the wrong column.
        named = max(position for position, name in enumerate(self._header, 1) if name)
        if len(cells) < named or any(cell.strip() for cell in cells[named:]):
            reason = f"the row has {len(cells)} cells, and the header names {named}"
            raise DataError(f"{reason}. Is a {self._delimiter!r} missing, or not in quotes?", row=index)
        if named > 1 and [cell.strip().removeprefix("\ufeff") for cell in cells] == self._header:
            raise DataError("the row repeats the header, as happens when files are joined", row=index)

    def __len__(self) -> int:
        return len(self._spans)

    @located(code=Code.BAD_CSV)
    def __getitem__(self, index: int) -> dict[str, str]:
        start, stop = self._spans[index]
        _, _, cells = next(_records(self._text[start:stop], self._delimiter, self._is_spaced))
        self._check_record(cells, index)
        return {name: cell for name, cell in zip(self._header, cells, strict=False) if name}


def _records(text: str, delimiter: str, is_spaced: bool = False) -> Iterator[tuple[int, int, list[str]]]:
    """Yield the start, stop and cells of each record that is not blank."""
    stream = io.StringIO(text, newline="")
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    start, first_line = 0, 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield start, stream.tell(), cells
            start, first_line = stream.tell(), reader.line_num + 1
    except csv.Error as error:
        reason = f"the record at line {first_line} has a stray or unclosed quote ({error})"
        raise DataError(f'{reason}. Put such a cell in quotes, and write each " in it as ""') from None


def _first_records(text: str, delimiter: str) -> list[list[str]]:
    records = []
    with suppress(DataError):  # Perhaps the wrong delimiter. With the right one, indexing reports it.
        for _, _, cells in islice(_records(text, delimiter), _RECORDS_TO_SNIFF):
            records.append(cells)
    return records


def _has_space_after_delimiters(text: str, delimiter: str) -> bool:
    """Whether the file is typed as "a, b". A space before only some cells is part of their text."""
    cells = [cell for record in _first_records(text, delimiter) for cell in record[1:] if cell]
    return all(cell.startswith(" ") for cell in cells)


def _header_position(records: list[list[str]]) -> int | None:
    """Find the header: the first record that fills several cells. A title above it fills one."""
    filled = (sum(bool(cell.strip()) for cell in cells) for cells in records)
    return next((position for position, count in enumerate(filled) if count > 1), None)


def _sniff_delimiter(text: str, usual: str) -> str:
    """Choose the delimiter that splits most of the first records into as many cells as their header."""

    def score(delimiter: str) -> tuple[int, bool]:
        records = _first_records(text, delimiter)
        header = _header_position(records)
        agreeing = 0 if header is None else sum(len(cells) == len(records[header]) for cells in records)
        # A few agree by chance where a file has one column, and its texts have punctuation.
        return agreeing if 2 * agreeing >= len(records) else 0, delimiter == usual

    return max(_DELIMITERS, key=score)

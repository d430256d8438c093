"""JSON and JSON Lines, read a row at a time.

Arrow's reader gives each column one type, so it refuses or rewrites a column that holds 4 in one row and text
in the next, and turns "2020-01-02" into a timestamp.
"""

import copy
import json
import re
from array import array
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self

from mmdata.errors import Code, DataError, located, suggest
from mmdata.io.rows.expanded_files import CacheDir
from mmdata.io.rows.indexed_files import IndexedText
from mmdata.io.rows.row import too_many_digits

_TOO_DEEP = "the JSON is nested too deeply for Python's recursion limit (sys.setrecursionlimit)"
_SPACE = re.compile(r"\s*", re.ASCII)
_LINE = re.compile(r"\S[^\r\n]*", re.ASCII)
_WINDOW_BYTES = 1 << 18

# Where a row starts and stops in its file, and its bytes.
_Item = tuple[int, int, bytes]


class _SpelledFloat(float):
    """A number that prints as the file spells it: 1.50, not 1.5."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = str(text)
        return number

    def __str__(self) -> str:
        return self.text


def _parse_float(text: str) -> float:
    number = float(text)
    return number if repr(number) == text else _SpelledFloat(text)


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    cells = dict(pairs)
    if len(cells) < len(pairs):
        [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise DataError(f"the key {repeated!r} stands twice in one object", code=Code.BAD_JSON)
    return cells


_ROW_DECODER = json.JSONDecoder(parse_float=_parse_float, object_pairs_hook=_refuse_repeats, strict=False)
# It leaves integers as text, so that one too long for Python is found in its row, and keeps no objects.
_SKIPPING_DECODER = json.JSONDecoder(parse_int=str, object_pairs_hook=bool, strict=False)


def parse_value(line: bytes) -> Any:
    try:
        text = line.decode()
        return _ROW_DECODER.decode(text)
    except UnicodeDecodeError as error:
        reason = f"not valid UTF-8 (byte {error.start}): save the file as UTF-8, or pass encoding="
        raise DataError(reason, code=Code.BAD_ENCODING) from None
    except json.JSONDecodeError as error:
        near = text[max(error.pos - 20, 0) : error.pos + 20]
        raise DataError(f"not valid JSON ({error.msg}) near {near!r}", code=Code.BAD_JSON) from None
    except RecursionError:
        raise DataError(_TOO_DEEP, code=Code.BAD_JSON) from None
    except DataError:
        raise
    except ValueError:
        raise too_many_digits(Code.BAD_JSON) from None


def _parse_row(line: bytes) -> dict[str, Any]:
    if not isinstance(row := parse_value(line), dict):
        reason = f"a row must be a JSON object, not {line.decode().strip()!r:.80}"
        raise DataError(reason, code=Code.NOT_AN_OBJECT)
    return row


class JsonTable(IndexedText):
    """The rows of a JSON file, by offset.

    With `allow_bad_rows`, a row that does not parse raises when it is read, and not on opening.
    """

    column_names: list[str]

    def __init__(
        self,
        file: Path,
        name: str,
        *,
        cache_dir: CacheDir = None,
        encoding: str | None = None,
        field: str | None = None,
        allow_bad_rows: bool = False,
    ) -> None:
        super().__init__(file, name, encoding, cache_dir, keeps_damage=allow_bad_rows)
        self._index(field, allow_bad_rows)

    def _index(self, field: str | None, allow_bad_rows: bool) -> None:
        columns: dict[str, Any] = {}
        for start, stop, row in self._lines() if field is None and self._is_lines() else self._items(field):
            try:
                columns.update(_parse_row(row))
            except DataError as error:
                if not allow_bad_rows:
                    error.row = len(self)
                    raise
            self._starts.append(start)
            self._stops.append(stop)
        self.column_names = list(columns)

    def _is_lines(self) -> bool:
        with self._open_text() as stream:
            if stream.read(1) == b"[":
                return False
        first = next(self._lines(), (0, 0, b""))[2].strip().decode("latin-1")
        try:
            return first.startswith("{") and _end_of_value(first, 0) == len(first)
        except (ValueError, RecursionError):
            return False

    def _lines(self) -> Iterator[_Item]:
        with self._open_text() as stream:
            start = stream.tell()
            for line in stream:
                if not line.isspace():
                    yield start, start + len(line), line
                start += len(line)

    def _items(self, field: str | None) -> Iterator[_Item]:
        self._check_size(self.file.stat().st_size)
        with self._open_text() as stream:
            offset = stream.tell()
            is_list = field is None and stream.read(_WINDOW_BYTES).lstrip().startswith(b"[")
            stream.seek(offset)
            yield from _list_items(stream) if is_list else _whole_items(stream, field)

    def under(self, field: str) -> Self:
        """Return the rows under a key of the file's one object."""
        table = copy.copy(self)
        table._starts, table._stops = array("q"), array("q")
        table._index(field, allow_bad_rows=True)
        return table

    def raw_rows(self, indices: Sequence[int]) -> Iterator[bytes]:
        return (row.strip() for row in self._read(indices))

    def __getitem__(self, index: int) -> dict[str, Any]:
        (row,) = self._read([index])
        return _parse_row(row)


def _whole_items(stream: IO[bytes], field: str | None) -> Iterator[_Item]:
    # JSON's own marks are ASCII. Read as Latin-1, the text takes a byte a character, not up to four, and its
    # offsets are those of the file.
    return _items_in(stream.tell(), stream.read().decode("latin-1"), field)


def _list_items(stream: IO[bytes]) -> Iterator[_Item]:
    """Yield the items of a file that is one list, with only a window of it in memory."""
    offset = first = stream.tell()
    text = stream.read(_WINDOW_BYTES).decode("latin-1")
    # A window that is kept whole doubles, so that a long row is not parsed many times.
    while more := stream.read(max(_WINDOW_BYTES, len(text))):
        items: list[_Item] = []
        with suppress(DataError):  # The window's end is such an error. A real one recurs in the last window.
            items.extend(_items_in(offset, text))
        if items:
            # The last may be a number that is cut short, so it starts the next window's list.
            *whole, (start, _, _) = items
            yield from whole
            offset, text = start - 1, "[" + text[start - offset :]
        text += more.decode("latin-1")
    try:
        yield from _items_in(offset, text)
    except DataError:
        stream.seek(first)
        deque(_whole_items(stream, None), maxlen=0)  # This raises the error with its line in the file.
        raise


def _items_in(offset: int, text: str, field: str | None = None) -> Iterator[_Item]:
    for start, stop in _row_spans(text, field):
        yield offset + start, offset + stop, text[start:stop].encode("latin-1")


def _row_spans(text: str, field: str | None) -> Iterator[tuple[int, int]]:
    if (first_line := _LINE.search(text)) is None:
        return
    try:
        if field is not None:
            with located(column=field):
                yield from _item_spans(text, _find_field(text, first_line.start(), field))
        elif text[first_line.start()] == "[":
            if _skip_space(text, end := (yield from _item_spans(text, first_line.start()))) < len(text):
                raise json.JSONDecodeError("more follows the list of rows", text, end)
        elif first_line[0].strip() == "{" or _spans_lines(text, first_line):
            yield from _indented_objects(text, first_line.start())
        else:
            yield from (line.span() for line in _LINE.finditer(text))
    except json.JSONDecodeError as error:
        column = len(text[error.pos - error.colno + 1 : error.pos].encode("latin-1").decode(errors="replace"))
        reason = f"not valid JSON at line {error.lineno}, character {column + 1}: {error.msg}"
        raise DataError(reason, code=Code.BAD_JSON) from None
    except RecursionError:
        raise DataError(_TOO_DEEP, code=Code.BAD_JSON) from None


def _spans_lines(text: str, first_line: re.Match[str]) -> bool:
    try:
        return _end_of_value(text, first_line.start()) > first_line.end()
    except (ValueError, RecursionError):
        return False


def _skip_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _end_of_value(text: str, start: int) -> int:
    return _SKIPPING_DECODER.raw_decode(text, start)[1]


def _indented_objects(text: str, start: int) -> Iterator[tuple[int, int]]:
    while start < len(text):
        stop = _end_of_value(text, start)
        yield start, stop
        start = _skip_space(text, stop)


def _item_spans(text: str, bracket: int) -> Generator[tuple[int, int], None, int]:
    """Yield the spans of a list's items, and return where the list ends."""
    if not text.startswith("[", bracket):
        raise DataError("expected a list of rows")
    start = _skip_space(text, bracket + 1)
    while not text.startswith("]", start):
        stop = _end_of_value(text, start)
        yield start, stop
        start = _skip_space(text, stop)
        if text.startswith(",", start):
            start = _skip_space(text, start + 1)
        elif not text.startswith("]", start):
            raise json.JSONDecodeError("expected ',' or ']'", text, start)
    return start + 1


def _find_field(text: str, brace: int, field: str) -> int:
    """Return where the value of the outer object's key `field` starts."""
    if _skip_space(text, end := _end_of_value(text, brace)) < len(text):
        raise json.JSONDecodeError("more follows the object", text, end)
    names, separator = [], brace
    while (
        text[brace] == "{" and text[separator] != "}" and text[key := _skip_space(text, separator + 1)] == '"'
    ):
        key_end = _end_of_value(text, key)
        value = _skip_space(text, text.index(":", key_end) + 1)
        if (name := json.loads(text[key:key_end].encode("latin-1"), strict=False)) == field:
            return value
        names.append(name)
        separator = _skip_space(text, _end_of_value(text, value))
    raise DataError(f"the file has no such field. {suggest(field, names)}")

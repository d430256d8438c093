"""JSON and JSON Lines, read a row at a time.

Arrow's reader gives each column one type, so it refuses or rewrites a column that holds 4 in one row and text
in the next, and turns "2020-01-02" into a timestamp.
"""

import codecs
import hashlib
import json
import re
from array import array
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import xxhash

from mmdata.errors import Code, DataError, located, suggest
from mmdata.io.rows.row import too_many_digits
from mmdata.io.rows.text import read_text

_TOO_DEEP = "the JSON is nested too deeply for Python's recursion limit (sys.setrecursionlimit)"
_SPACE = re.compile(r"\s*")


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
        keys = [key for key, _ in pairs]
        repeated = max(keys, key=keys.count)
        raise DataError(f"the key {repeated!r} stands twice in one object", code=Code.BAD_JSON)
    return cells


_ROW_DECODER = json.JSONDecoder(parse_float=_parse_float, object_pairs_hook=_refuse_repeats, strict=False)
# It leaves integers as text, so that one too long for Python is found in its row.
_SKIPPING_DECODER = json.JSONDecoder(parse_int=str, strict=False)


def _parse_row(line: str | bytes) -> dict[str, Any]:
    try:
        text = line if isinstance(line, str) else line.decode()
        row = _ROW_DECODER.decode(text)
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
    if not isinstance(row, dict):
        raise DataError(f"a row must be a JSON object, not {text.strip()!r:.80}", code=Code.NOT_AN_OBJECT)
    return row


class JsonTable:
    """The rows of a JSON file, by offset. UTF-8 JSON Lines stays on disk; others are held as one string.

    With `allow_bad_rows`, a row that does not parse raises when it is read, and not on opening.
    """

    # A table that the first release pickled has none.
    _digest: bytes | None = None

    def __init__(
        self,
        file: Path,
        *,
        encoding: str | None = None,
        field: str | None = None,
        allow_bad_rows: bool = False,
    ) -> None:
        self.file = file
        self._stamp = _size_and_mtime(file)
        self._text: str | None = None
        is_json_lines = encoding is None and field is None and _starts_with_a_row(file)
        if not (is_json_lines and _is_utf8(file)):
            try:
                self._text = read_text(file, encoding)
            except DataError:
                # Damaged bytes spoil only their own line.
                if not (is_json_lines and allow_bad_rows):
                    raise
        text = self._text
        self._digest = _digest(file) if text is None else None
        rows = (
            _lines_on_disk(file) if text is None else ((a, b, text[a:b]) for a, b in _row_spans(text, field))
        )
        self._starts, self._stops = array("q"), array("q")
        columns: dict[str, Any] = {}
        for start, stop, row in rows:
            try:
                columns.update(_parse_row(row))
            except DataError as error:
                if not allow_bad_rows:
                    error.row = len(self)
                    raise
            self._starts.append(start)
            self._stops.append(stop)
        self.column_names = list(columns)

    def __len__(self) -> int:
        return len(self._starts)

    def raw_rows(self, indices: Sequence[int]) -> Iterator[bytes]:
        spans = ((self._starts[index], self._stops[index]) for index in indices)
        if self._text is not None:
            yield from (
                self._text[start:stop].strip().encode(errors="surrogatepass") for start, stop in spans
            )
            return
        self._check_unchanged()
        with self.file.open("rb") as stream:
            for start, stop in spans:
                stream.seek(start)
                yield stream.read(stop - start).strip()

    def _check_unchanged(self) -> None:
        if (stamp := _size_and_mtime(self.file)) != self._stamp:
            # A touch, or a copy by a backup, changes the time alone.
            if stamp is None or _digest(self.file) != self._digest:
                reason = "the file has changed since it was opened: build the dataset again"
                raise DataError(reason, code=Code.BAD_SOURCE)
            self._stamp = stamp

    def __getitem__(self, index: int) -> dict[str, Any]:
        start, stop = self._starts[index], self._stops[index]
        if self._text is not None:
            return _parse_row(self._text[start:stop])
        self._check_unchanged()
        with self.file.open("rb", buffering=0) as stream:
            stream.seek(start)
            return _parse_row(stream.read(stop - start))


def _digest(file: Path) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, xxhash.xxh3_128).digest()


def _size_and_mtime(file: Path) -> tuple[int, int] | None:
    try:
        status = file.stat()
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns


def _starts_with_a_row(file: Path) -> bool:
    _, _, first = next(_lines_on_disk(file), (0, 0, b""))
    try:
        return isinstance(_SKIPPING_DECODER.decode(first.decode()), dict)
    except (ValueError, RecursionError):
        return False


def _is_utf8(file: Path) -> bool:
    try:
        for _, _, line in _lines_on_disk(file):
            line.decode()
    except UnicodeDecodeError:
        return False
    return True


def _lines_on_disk(file: Path) -> Iterator[tuple[int, int, bytes]]:
    with file.open("rb") as stream:
        start = stream.seek(3 if stream.read(3) == codecs.BOM_UTF8 else 0)
        for line in stream:
            if not line.isspace():
                yield start, start + len(line), line
            start += len(line)


def _row_spans(text: str, field: str | None) -> Iterator[tuple[int, int]]:
    first_line = re.search(r"\S[^\r\n]*", text)
    if first_line is None:
        return
    try:
        if field is not None:
            with located(column=field):
                yield from _item_spans(text, _find_field(text, first_line.start(), field))
        elif text[first_line.start()] == "[":
            if _skip_space(text, end := (yield from _item_spans(text, first_line.start()))) < len(text):
                raise json.JSONDecodeError("more follows the list of rows", text, end)
        elif first_line[0].strip() == "{":
            yield from _indented_objects(text, first_line.start())
        else:
            yield from (line.span() for line in re.finditer(r"\S[^\r\n]*", text))
    except json.JSONDecodeError as error:
        reason = f"not valid JSON at line {error.lineno}, character {error.colno}: {error.msg}"
        raise DataError(reason, code=Code.BAD_JSON) from None
    except RecursionError:
        raise DataError(_TOO_DEEP, code=Code.BAD_JSON) from None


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
    document = _SKIPPING_DECODER.decode(text)
    keys = list(document) if isinstance(document, dict) else []
    if field not in keys:
        raise DataError(f"the file has no such field. {suggest(field, keys)}")
    separator = brace
    while True:
        key, key_end = _SKIPPING_DECODER.raw_decode(text, _skip_space(text, separator + 1))
        value = _skip_space(text, text.index(":", key_end) + 1)
        if key == field:
            return value
        separator = _skip_space(text, _end_of_value(text, value))

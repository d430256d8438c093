"""The JSON Lines file that `mmdata predict` fills, with a hidden record of where its answers came from."""

import base64
import datetime
import fcntl
import io
import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL.Image import Image

from mmdata.atomic import write_atomically
from mmdata.errors import DataError, StoreError
from mmdata.io.images import load_image
from mmdata.memmap.metadata import read_metadata

_OTHER_FORMATS = (".csv", ".tsv", ".parquet", ".arrow", ".xlsx", ".gz")
_ADVICE = "Choose another --output, or delete this file"


class AnswerFile:
    """Rows with their answers in `column`. `origin` holds what the answers depend on, by name."""

    def __init__(self, file: Path, stream: IO[bytes], column: str, origin: Mapping[str, str]) -> None:
        self._file, self._stream, self._column, self._origin = file, stream, column, origin
        self._record = file.with_name(f".{file.name}.mmdata")
        self._n_whole_bytes = 0

    def count_answered(self, rows: Iterable[Mapping[str, Any]]) -> int:
        """Count the whole lines, and refuse a file in which those are not the answers to the first `rows`."""
        if self._stream.seek(0, os.SEEK_END):
            self._check_origin()
        self._stream.seek(0)
        count, waiting = 0, iter(rows)
        for line in self._stream:
            if not line.endswith(b"\n"):  # The line was cut off when predict was stopped.
                break
            if (row := next(waiting, None)) is None or not self._is_answer(line, row):
                raise DataError(f"is of other rows, from line {count + 1} on. {_ADVICE}", file=self._file)
            count += 1
            self._n_whole_bytes += len(line)
        return count

    def _check_origin(self) -> None:
        if not self._record.is_file():
            reason = f"exists, and has no record {self._record.name!r} that predict wrote it. {_ADVICE}"
            raise DataError(reason, file=self._file)
        recorded = read_metadata(self._record)
        for name, value in self._origin.items():
            if recorded.get(name) != value:
                raise DataError(f"was written with another {name}. {_ADVICE}", file=self._file)

    def _is_answer(self, line: bytes, row: Mapping[str, Any]) -> bool:
        try:
            cells = json.loads(line)
        except ValueError:
            return False
        return (
            isinstance(cells, dict)
            and isinstance(cells.pop(self._column, None), str)
            and cells == _as_json(row)
        )

    def start(self) -> None:
        """Prepare to append after the lines that were counted. Nothing is written before this call."""
        if not self._n_whole_bytes:
            write_atomically(self._record, json.dumps(self._origin).encode())
        self._stream.truncate(self._n_whole_bytes)

    def append(self, rows: Iterable[Mapping[str, Any]], answers: Iterable[str]) -> None:
        for row, answer in zip(rows, answers, strict=True):
            self._stream.write(f"{json.dumps(_as_json(row) | {self._column: answer})}\n".encode())
        self._stream.flush()


@contextmanager
def open_answers(file: Path, column: str, origin: Mapping[str, str]) -> Iterator[AnswerFile]:
    """Open and lock the file. One that is new and stays empty is removed again."""
    if file.suffix.lower() in _OTHER_FORMATS:
        raise DataError("the answers are written as JSON Lines, so end the name in .jsonl", file=file)
    if (was_there := file.exists()) and not file.is_file():
        raise DataError("--output must name a file", file=file)
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("a+b") as stream:
        # A file system without locks still takes the answers.
        with suppress(OSError):
            try:
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise StoreError("another predict is writing it", file=file) from None
        try:
            yield AnswerFile(file, stream, column, origin)
        finally:
            if not was_there and not stream.seek(0, os.SEEK_END):
                file.unlink(missing_ok=True)


def _as_json(value: Any) -> Any:
    """Convert a row or a cell. Images and bytes become data URLs, which mmdata reads again."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, Image):
        load_image(value).save(png := io.BytesIO(), "PNG")
        return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    if isinstance(value, bytes):
        return f"data:;base64,{base64.b64encode(value).decode()}"
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return value if isinstance(value, str | int | float | None) else str(value)

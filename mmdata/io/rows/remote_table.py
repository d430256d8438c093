"""The rows of a data file at a URL, read from a local copy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from uuid import uuid4

from mmdata.errors import Code, DataError
from mmdata.io.rows.remote_files import local_copy
from mmdata.io.rows.row import Table
from mmdata.io.url_paths import UrlPath

# A worker may be sent one dataset with each of its tasks, and should index each file once.
_reopened: dict[str, Table] = {}


class RemoteTable:
    """It is pickled without the copy's path, so that a worker on another machine makes a copy of its own."""

    def __init__(self, file: UrlPath, open_copy: Callable[[Path], Table], cache_dir: str | None) -> None:
        self._file, self._open_copy, self._cache_dir = file, open_copy, cache_dir
        self._id = uuid4().hex
        copy = local_copy(file, cache_dir)
        table = self._open(copy)
        self._table: Table | None = table
        self._version, self._length, self.column_names = copy.parent.name, len(table), table.column_names

    def _open(self, copy: Path) -> Table:
        try:
            return self._open_copy(copy)
        except DataError as error:
            error.file = str(self._file)
            raise

    def _opened(self) -> Table:
        if self._table is not None:
            return self._table
        if self._id not in _reopened:
            if (copy := local_copy(self._file, self._cache_dir, self._version)).parent.name != self._version:
                reason = "the file has changed since it was opened: build the dataset again"
                raise DataError(reason, file=self._file, code=Code.BAD_SOURCE)
            _reopened[self._id] = self._open(copy)
        return _reopened[self._id]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self._opened()[index]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_table": None}

    def mmdata_fingerprint(self) -> object:
        return self._opened()

"""What a builder's `source` names, opened as one sequence of rows."""

import glob
import os
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from mmdata.errors import DataError, located, suggest
from mmdata.io.rows.csv_files import CsvTable
from mmdata.io.rows.json_files import JsonTable
from mmdata.io.rows.row import Row, Table

_FORMAT_OF_SUFFIX = {
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
    ".arrow": "arrow",
}
_OPTIONS = {"json": ("encoding", "field"), "csv": ("encoding", "delimiter")}

# A table, and the file that it came from if there is one.
_Part = tuple[Table, Path | None]


class Rows:
    """The rows of several tables, numbered through. `numbers` are those that the split selects."""

    def __init__(self, parts: Sequence[_Part]) -> None:
        self._parts = parts
        self._starts = [0, *accumulate(len(table) for table, _ in parts)]
        self.numbers = np.arange(self._starts[-1])

    def __len__(self) -> int:
        return self._starts[-1]

    def columns_by_file(self) -> list[tuple[list[str], Path | None]]:
        return [(table.column_names, file) for table, file in self._parts if len(table)]

    @contextmanager
    def reading(self, number: int) -> Iterator[Row]:
        """Give a row, and name it in any error raised while it is in use."""
        part = bisect_right(self._starts, number) - 1
        table, file = self._parts[part]
        index = number - self._starts[part]
        try:
            with located(row=index, file=file):
                row = Row(table[index])
                row.file = file
                yield row
        except DataError as error:
            if len(self._parts) > 1 and error.file != str(file):
                error.reason += f" (the row is in {str(file)!r})"
            raise
        except Exception as error:
            error.add_note(f"Raised at row {index}" + (f" of {str(file)!r}" if file else ""))
            raise


def open_rows(source: Any, *, split: str = "train", allow_bad_rows: bool = False, **options: Any) -> Rows:
    """Open a file, glob, folder, Hub name, `datasets` object, list of dicts, or "json" with `data_files`."""
    if options.pop("streaming", False):
        raise DataError("streaming is not supported: rows are read by index")
    name = re.split(r"[\[+]", split)[0]
    if not isinstance(source, str | os.PathLike):
        if options:
            raise DataError(f"{sorted(options)} have no meaning for rows that are already loaded")
        rows = Rows([(_loaded_table(source, name), None)])
    elif (files := _local_files(os.fspath(source), name, options)) is not None:
        kind = str(source) if source in _FORMAT_OF_SUFFIX.values() else None
        rows = Rows([(_open_file(file, kind, allow_bad_rows, options), file) for file in files])
    else:
        return Rows([(_load_dataset(os.fspath(source), split=split, **options), None)])
    if split != name:
        rows.numbers = _slice_of_split(split, name, len(rows))
    return rows


def _slice_of_split(split: str, name: str, n_rows: int) -> np.ndarray:
    from datasets import ReadInstruction

    try:
        ranges = ReadInstruction.from_spec(split).to_absolute({name: n_rows})
    except ValueError as error:
        raise DataError(f"cannot take split {split!r}: {error}") from None
    return np.concatenate([np.arange(part.from_, part.to) for part in ranges])


def _pick_split(splits: Mapping[str, Any], name: str) -> Any:
    if name not in splits:
        raise DataError(f"there is no split {name!r}. {suggest(name, splits)}")
    return splits[name]


class _ListTable:
    def __init__(self, rows: Sequence[Mapping[str, Any]]) -> None:
        for index, row in enumerate(rows):
            if not isinstance(row, Mapping):
                raise DataError(f"a row must be a dict, not a {type(row).__name__}", row=index)
        self._rows = list(rows)
        self.column_names = list({column: None for row in rows for column in row})

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return dict(self._rows[index])


def _loaded_table(source: Any, split: str) -> Table:
    if isinstance(source, list | tuple):
        return _ListTable(source)
    import datasets

    table: Table = _pick_split(source, split) if isinstance(source, datasets.DatasetDict) else source
    if not isinstance(table, datasets.Dataset):
        expected = "a path, a Hub name, a datasets.Dataset or a list of dicts"
        raise DataError(f"source must be {expected}, not a {type(source).__name__}")
    return table.with_format(None)  # type: ignore[no-any-return]


def _local_files(source: str, split: str, options: dict[str, Any]) -> list[Path] | None:
    """The split's data files, or None if `datasets` has to find them. Takes what it uses from `options`."""
    path = Path(source).expanduser()
    if source in _FORMAT_OF_SUFFIX.values() and "data_files" in options:
        named = options["data_files"]
        named = _pick_split(named if isinstance(named, Mapping) else {"train": named}, split)
        patterns = [os.fspath(each) for each in ([named] if isinstance(named, str | os.PathLike) else named)]
        if any("://" in pattern for pattern in patterns):
            return None
        del options["data_files"]
        folder = Path(options.pop("data_dir", ""))
        return [file for pattern in patterns for file in _matching_files(folder / Path(pattern).expanduser())]
    if path.is_dir():
        return None if options.keys() & {"data_files", "data_dir", "name"} else _files_in_folder(path, split)
    if path.is_file() or path.suffix.lower() in _FORMAT_OF_SUFFIX or not re.fullmatch(r"\w[\w./-]*", source):
        return _matching_files(_pick_split({"train": path}, split))
    return None


def _matching_files(pattern: Path) -> list[Path]:
    names = [pattern] if pattern.is_file() else sorted(glob.glob(str(pattern), recursive=True))  # noqa: PTH207
    if not names:
        raise DataError("there is no such data file", file=pattern.absolute())
    return [Path(name).absolute() for name in names]


def _files_in_folder(folder: Path, split: str) -> list[Path] | None:
    from datasets.data_files import DataFilesList, EmptyDatasetError, get_data_patterns

    if (folder / "state.json").exists() or (folder / "dataset_dict.json").exists():
        raise DataError("open a saved dataset with datasets.load_from_disk, and pass that", file=folder)
    base = folder.absolute().as_posix()
    with located(file=folder):
        try:
            patterns = _pick_split(get_data_patterns(base), split)
        except EmptyDatasetError:
            raise DataError("the folder has no data files") from None
    found = [Path(name) for name in DataFilesList.from_patterns(patterns, base_path=base)]
    tables = [file for file in found if file.suffix.lower() in _FORMAT_OF_SUFFIX]
    # A metadata file marks the layout that `datasets` calls an image folder.
    return tables if tables and not any(file.stem == "metadata" for file in tables) else None


def _open_file(file: Path, kind: str | None, allow_bad_rows: bool, options: Mapping[str, Any]) -> Table:
    kind = kind or _FORMAT_OF_SUFFIX.get(file.suffix.lower())
    with located(file=file):
        if kind is None:
            raise DataError(f"unknown kind of data file. {suggest(file.suffix, _FORMAT_OF_SUFFIX)}")
        if kind not in _OPTIONS:
            return _load_dataset(kind, data_files=glob.escape(str(file)), split="train", **options)
        # Nothing is cached for these files, so there is nothing to do for cache_dir.
        given = {"delimiter" if key == "sep" else key: v for key, v in options.items() if key != "cache_dir"}
        for key in given.keys() - _OPTIONS[kind]:
            raise DataError(f"{key!r} is not an argument of the builder, nor one of {_OPTIONS[kind]}")
        try:
            return (JsonTable if kind == "json" else CsvTable)(file, allow_bad_rows=allow_bad_rows, **given)
        except OSError as error:
            raise DataError(f"cannot read the file: {error.strerror}") from error


def _load_dataset(path: str, **options: Any) -> Table:
    import datasets

    try:
        table: Table = datasets.load_dataset(path, **options)
    except (OSError, ValueError, datasets.exceptions.DatasetsError) as error:
        raise DataError(f"cannot load {path!r} with datasets: {error.__cause__ or error}") from error
    return table

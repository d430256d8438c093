"""Which data files a source names, and the reader for each."""

import glob
import os
import re
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmdata.desktop_files import is_desktop_file
from mmdata.errors import Code, DataError, located, suggest
from mmdata.io.rows.csv_files import CsvTable
from mmdata.io.rows.json_files import JsonTable
from mmdata.io.rows.remote_files import local_copy, names_in_folder, remote_matches
from mmdata.io.rows.row import ListTable, Table
from mmdata.io.rows.text import read_text
from mmdata.io.url_paths import StorageOptions, Url, UrlPath, is_url, local_path, protocol_of

_KIND_OF_SUFFIX = {
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".csv": "csv",
    ".tsv": "csv",
    ".txt": "text",
    ".parquet": "parquet",
    ".arrow": "arrow",
}
FORMAT_NAMES = frozenset(_KIND_OF_SUFFIX.values())
_OPTIONS = {
    "json": ("encoding", "field"),
    "csv": ("encoding", "delimiter", "column_names"),
    "text": ("encoding",),
}
_SYNONYMS = {"sep": "delimiter", "names": "column_names"}
# These tell load_dataset how to fetch and cache, and change no row.
_NEEDLESS_OPTIONS = ("cache_dir", "download_mode", "keep_in_memory", "num_proc", "token")
# `datasets` streams the `data_files` at these, and logs in to the Hub.
_LEFT_TO_DATASETS = ("http", "https", "hf")


def pick_split(splits: Mapping[str, Any], name: str) -> Any:
    if name not in splits:
        raise DataError(f"there is no split {name!r}. {suggest(name, splits)}")
    return splits[name]


def data_files(
    source: str, split: str, options: dict[str, Any], storage: StorageOptions, streaming: bool
) -> Sequence[Path | UrlPath] | None:
    """List the split's data files, or None if `datasets` must find them. Removes the options it uses."""
    if is_url(source):
        url = UrlPath(Url(source, storage))
        if "data_files" in options:
            return _named_files(url, _patterns(options.pop("data_files"), split), storage)
        if (names := names_in_folder(url)) is not None:
            return _files_in_remote_folder(url, names, split)
        return remote_matches(pick_split({"train": url}, split))
    if "sample_by" in options:
        return None
    if source in FORMAT_NAMES and "data_files" in options:
        patterns, folder = _patterns(options["data_files"], split), os.fspath(options.get("data_dir") or "")
        # It streams Parquet and Arrow without a copy, and is our reader of those anyway.
        streams = streaming and source not in _OPTIONS
        for each in filter(is_url, [folder, *patterns]):
            if streams or "::" in each or protocol_of(each) in _LEFT_TO_DATASETS:
                return None
        del options["data_files"]
        options.pop("data_dir", None)
        return _named_files(
            UrlPath(Url(folder, storage)) if is_url(folder) else local_path(folder), patterns, storage
        )
    if (path := Path(source).expanduser()).is_dir():
        return None if options.keys() & {"data_files", "data_dir", "name"} else _files_in_folder(path, split)
    return None if is_hub_name(source) else _matching_files(pick_split({"train": path}, split))


def _patterns(named: Any, split: str) -> list[str]:
    named = pick_split(named if isinstance(named, Mapping) else {"train": named}, split)
    return [os.fspath(each) for each in ([named] if isinstance(named, str | os.PathLike) else named)]


def _named_files(
    folder: Path | UrlPath, patterns: list[str], storage: StorageOptions
) -> list[Path | UrlPath]:
    files: list[Path | UrlPath] = []
    for pattern in patterns:
        if is_url(pattern):
            files += remote_matches(UrlPath(Url(pattern, storage)))
        elif isinstance(folder, UrlPath):
            files += remote_matches(folder / pattern)
        else:
            files += _matching_files(folder / local_path(pattern).expanduser())
    return files


def is_hub_name(source: str) -> bool:
    path = Path(source).expanduser()
    return bool(re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", source)) and not kind_of(path) and not path.exists()


def kind_of(file: Path) -> str | None:
    return _KIND_OF_SUFFIX.get(Path(file.name.lower().removesuffix(".gz")).suffix)


def _matching_files(pattern: Path) -> list[Path]:
    if pattern.is_file():
        return [pattern.absolute()]
    matches = sorted(glob.glob(str(pattern), recursive=True))  # noqa: PTH207
    names = [name for name in matches if not is_desktop_file(Path(name).name)]
    if not names:
        raise DataError(Code.MISSING_SOURCE.cause, file=pattern.absolute(), code=Code.MISSING_SOURCE)
    return [Path(name).absolute() for name in names]


def has_table_of_rows(folder: Path, media_of_datasets: Collection[str]) -> bool:
    """Whether any split of the folder is read from tables. One beside the splits' folders is not.

    `media_of_datasets` are the extensions of the files that `datasets` would rather take for the rows.
    """
    for patterns in _split_patterns(folder).values():
        found = _files_matching(folder, patterns)
        tables = [file for file in found if kind_of(file) not in (None, "text")]
        metadata = [file for file in tables if file.stem == "metadata"]
        if (tables and not metadata) or any(map(_names_files, metadata)):
            return True
        has_media = any(file.suffix[1:].lower() in media_of_datasets for file in found)
        if not has_media and any(file.parent.samefile(folder) for file in metadata):
            return True
    return False


def _names_files(metadata: Path) -> bool:
    """Whether this is the metadata of an image folder, by the columns that `datasets` looks for."""
    columns = open_file(metadata, str(metadata), True, {}).column_names
    return any(re.fullmatch(r"(.+_)?file_names?", column) for column in columns)


def _split_patterns(folder: Path) -> dict[str, list[str]]:
    from datasets.data_files import EmptyDatasetError, get_data_patterns

    try:
        return dict(get_data_patterns(folder.absolute().as_posix()))
    except EmptyDatasetError:
        raise DataError("the folder has no data files", file=folder) from None


def _files_matching(folder: Path, patterns: list[str]) -> list[Path]:
    from datasets.data_files import DataFilesList

    return list(map(Path, DataFilesList.from_patterns(patterns, base_path=folder.absolute().as_posix())))


def _files_in_folder(folder: Path, split: str) -> list[Path] | None:
    with located(file=folder):
        patterns = pick_split(_split_patterns(folder), split)
    tables = [file for file in _files_matching(folder, patterns) if kind_of(file)]
    # Beside tables, a text file is a note.
    tables = [file for file in tables if kind_of(file) != "text"] or tables
    # A metadata file marks the layout that `datasets` calls an image folder.
    return tables if tables and not any(file.stem == "metadata" for file in tables) else None


def _files_in_remote_folder(folder: UrlPath, names: list[str], split: str) -> list[UrlPath]:
    """Choose as in a local folder, by making one of empty files with the same names."""
    tables = [name for name in names if kind_of(Path(name)) and not {"", ".", ".."} & set(name.split("/"))]
    is_saved_dataset = not {"state.json", "dataset_dict.json"}.isdisjoint(tables)
    with tempfile.TemporaryDirectory() as scratch:
        for name in tables:
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, name).touch()
        try:
            chosen = _files_in_folder(Path(scratch), split) if tables and not is_saved_dataset else None
        except DataError as error:
            error.file = str(folder)
            raise
    if chosen is None:
        raise DataError(
            "a folder at a URL must hold data files such as train.jsonl. Name the files, or download a "
            "folder of classes, an image folder or a saved dataset",
            file=folder,
        )
    return [folder / file.relative_to(scratch).as_posix() for file in chosen]


def open_file(
    file: Path | UrlPath,
    source: str,
    allow_bad_rows: bool,
    options: Mapping[str, Any],
    names_classes: bool = False,
) -> Table:
    if isinstance(file, UrlPath):
        copy = local_copy(file, options.get("cache_dir"))
        try:
            return open_file(copy, source, allow_bad_rows, options, names_classes)
        except DataError as error:
            error.file = str(file)
            raise
    kind = source if source in FORMAT_NAMES else kind_of(file)
    with located(file=file):
        if kind is None:
            raise DataError(f"unknown kind of data file. {suggest(file.suffix, _KIND_OF_SUFFIX)}")
        if kind not in _OPTIONS:
            from mmdata.io.rows.hub import load_table

            table: Table = load_table(
                kind, names_classes, data_files=glob.escape(str(file)), split="train", **options
            )
            return table
        given = {
            _SYNONYMS.get(key, key): value for key, value in options.items() if key not in _NEEDLESS_OPTIONS
        }
        for key in given.keys() - _OPTIONS[kind]:
            raise DataError(f"{key!r} is not an argument of the builder, nor one of {_OPTIONS[kind]}")
        try:
            if kind == "text":
                lines = re.split(r"\r\n?|\n", read_text(file, **given))
                return ListTable([{"text": line} for line in (lines if lines[-1] else lines[:-1])])
            return (JsonTable if kind == "json" else CsvTable)(file, allow_bad_rows=allow_bad_rows, **given)
        except OSError as error:
            raise DataError(f"cannot read the file: {error.strerror}") from error

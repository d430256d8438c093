"""The folder that a run leaves: its weights, and all that is needed to use them. See docs/runs.md."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmdata.errors import DataError, StoreError
from mmdata.memmap.atomic import replace_folder
from mmdata.training.config import Config
from mmdata.training.evaluation_results import METRICS_FILE, PREDICTIONS_FILE
from mmdata.training.records import checked_entries, read_json, write_json
from mmdata.training.weights import Contents

FINAL_FOLDER = "final"
EVAL_FOLDER = "eval"
RUN_FILE = "run.json"
_BASE_FOLDER = "base"
_FORMAT = "mmdata-run"
_VERSION = 1
_ENTRIES = {"files": list, "config": dict, "base_model": str | None, "preprocessing": dict}
_SECRET_KEYS = ("token", "hub_token", "storage_options")
_MODEL_FILES = ("config.json", "generation_config.json", "model*.safetensors", "model.safetensors.index.json")
_ADDED_LATER = (RUN_FILE, EVAL_FOLDER, f"{EVAL_FOLDER}/{METRICS_FILE}", f"{EVAL_FOLDER}/{PREDICTIONS_FILE}")


@dataclass(frozen=True)
class SavedRun:
    """A run's records. Reading them imports nothing that they name."""

    folder: Path
    config: Config
    contents: Contents
    base_model: str | None
    preprocessing: dict[str, Any]

    @property
    def own_model(self) -> Path | None:
        """The folder of the pretrained weights, if this run or an earlier stage changed them."""
        if self.contents.language_model == "whole":
            return self.folder
        return self.folder / _BASE_FOLDER if self.base_model is None else None


def read_run(path: str | os.PathLike[str]) -> SavedRun:
    """`path` is a config's `output_dir`, or the `final` folder in it under any name."""
    given = Path(path).expanduser().absolute()
    folder = next((each for each in (given, given / FINAL_FOLDER) if (each / RUN_FILE).exists()), None)
    if folder is None:
        reason = (
            f"there is no {RUN_FILE} or {FINAL_FOLDER}/{RUN_FILE} in it"
            if given.is_dir()
            else "no such folder"
        )
        raise StoreError(f"is not a finished run: {reason}", file=given)
    file = folder / RUN_FILE
    record = read_json(file)
    if record.get("format") != _FORMAT:
        raise StoreError("was not written by mmdata train", file=file)
    if (version := record.get("version")) != _VERSION:
        reason = f"has format version {version!r}, and this mmdata reads version {_VERSION}: upgrade mmdata"
        raise StoreError(reason, file=file)
    entries = checked_entries(record, _ENTRIES, file)
    if missing := [name for name in entries["files"] if not (folder / str(name)).exists()]:
        raise StoreError(f"the run is incomplete: {missing[0]!r} is missing", file=folder)
    try:
        config = Config.from_dict(entries["config"])
    except (DataError, TypeError, AttributeError) as error:
        raise StoreError(f"is damaged: its config cannot be read: {error}", file=file) from None
    return SavedRun(folder, config, Contents.read(folder), entries["base_model"], entries["preprocessing"])


@contextmanager
def writing_run(config: Config, transform: Any = None, dataset: Any = None) -> Iterator[Path]:
    """Yield a folder for `save_weights`. When the block ends, it replaces `output_dir/final` whole.

    `dataset` is what the config's dataset section built, not its store. Without it, it is built again.
    """
    with replace_folder(config.output_dir / FINAL_FOLDER, is_ours=_is_run) as folder:
        preprocessing: dict[str, Any] = {}
        inherited = read_run(config.init_from).own_model if config.init_from else None
        yield folder
        is_whole = Contents.read(folder).language_model == "whole"
        if inherited and not is_whole:
            _copy_model(inherited, folder / _BASE_FOLDER)
        record = {
            "format": _FORMAT,
            "version": _VERSION,
            "files": _files(folder),
            "base_model": None if inherited or is_whole else _from_anywhere(config.model),
            "preprocessing": preprocessing,
            "config": _without_secrets(config.to_dict()),
        }
        write_json(folder / RUN_FILE, record)


def _from_anywhere(model: str) -> str:
    return str(Path(model).absolute()) if Path(model).is_dir() else model


def _copy_model(source: Path, target: Path) -> None:
    """So that a second stage still loads when the first is gone."""
    target.mkdir()
    for file in (file for pattern in _MODEL_FILES for file in source.glob(pattern)):
        shutil.copyfile(file, target / file.name)


def _without_secrets(node: Any) -> Any:
    """Run folders get shared, so access tokens stay out of them."""
    if isinstance(node, dict):
        return {key: _without_secrets(value) for key, value in node.items() if key not in _SECRET_KEYS}
    return [_without_secrets(item) for item in node] if isinstance(node, list) else node


def _files(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


def _is_run(folder: Path) -> bool:
    try:
        record = json.loads((folder / RUN_FILE).read_bytes())
        return bool(record["format"] == _FORMAT) and set(_files(folder)) <= {*_ADDED_LATER, *record["files"]}
    except (OSError, ValueError, LookupError, TypeError):
        return False

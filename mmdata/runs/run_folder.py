"""The folder that a run leaves: its weights, and all that is needed to use them. See docs/runs.md."""

import dataclasses
import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from mmdata.config.config import Config
from mmdata.errors import DataError, StoreError
from mmdata.evaluation.results import METRICS_FILE, PREDICTIONS_FILE
from mmdata.memmap.atomic import replace_folder
from mmdata.memmap.metadata import read_metadata
from mmdata.runs.preprocessing import Preprocessing, save_preprocessing
from mmdata.runs.records import as_record, write_json
from mmdata.runs.weights import WeightsInfo

FINAL_FOLDER = "final"
EVAL_FOLDER = "eval"
RUN_FILE = "run.json"
_BASE_FOLDER = "base"
_FORMAT = "mmdata-run"
_VERSION = 1
_SECRET_KEYS = ("token", "hub_token", "storage_options")
_MODEL_FILES = ("config.json", "generation_config.json", "model*.safetensors", "model.safetensors.index.json")
_WEIGHT_FILES = (*_MODEL_FILES, "adapter_*", "mesh_encoder.safetensors", "weights.json")
_ADDED_LATER = (RUN_FILE, EVAL_FOLDER, f"{EVAL_FOLDER}/{METRICS_FILE}", f"{EVAL_FOLDER}/{PREDICTIONS_FILE}")


@dataclass(frozen=True)
class _RunRecord:
    base_model: str | None
    preprocessing: dict[str, Any]
    config: dict[str, Any]
    # The files that loading needs, with their checksums. A checkpoint's others may be deleted.
    needs: dict[str, str]
    files: list[str]


@dataclass(frozen=True)
class SavedRun:
    """A run's records. Reading them imports nothing that they name."""

    folder: Path
    config: Config
    weights_info: WeightsInfo
    base_model: str | None
    preprocessing: Preprocessing
    _checksums: dict[str, str]

    def verify(self) -> None:
        for name, checksum in self._checksums.items():
            if _checksum(self.folder / name) != checksum:
                raise StoreError(
                    "is damaged or edited: it is not as training wrote it", file=self.folder / name
                )

    @property
    def own_model(self) -> Path | None:
        """The folder of the pretrained weights, if this run or an earlier stage changed them."""
        if self.weights_info.language_model == "whole":
            return self.folder
        return self.folder / _BASE_FOLDER if self.base_model is None else None


def read_run(path: str | os.PathLike[str]) -> SavedRun:
    """Read a run's records from a config's `output_dir`, its `final` folder or a checkpoint, by any name."""
    given = Path(path).expanduser().absolute()
    folder = next((each for each in (given, given / FINAL_FOLDER) if (each / RUN_FILE).exists()), None)
    if folder is None:
        reason = f"it has no {FINAL_FOLDER}/{RUN_FILE}" if given.is_dir() else "there is no such folder"
        if inner := sorted(file.parent.name for file in given.glob(f"*/{RUN_FILE}")):
            reason += f". Name one of the runs in it: {', '.join(inner)}"
        raise StoreError(f"is not a finished run: {reason}", file=given)
    file = folder / RUN_FILE
    record = read_metadata(file)
    if record.get("format") != _FORMAT:
        raise StoreError("was not written by mmdata train", file=file)
    if type(version := record.get("version")) is not int:
        raise StoreError(f"is damaged: its version is {version!r:.40}, not a whole number", file=file)
    if version != _VERSION:
        reason = f"has format version {version!r}, and this mmdata reads version {_VERSION}: upgrade mmdata"
        raise StoreError(reason, file=file)
    entries = as_record(_RunRecord, record, file)
    for name in entries.needs:
        if name.startswith("/") or ".." in name.split("/") or not (folder / name).is_file():
            raise StoreError(f"the run is incomplete: {name!r} is missing", file=folder)
    try:
        config = Config.from_dict(entries.config)
    except DataError as error:
        raise StoreError(f"is damaged: {error}", file=file) from None
    preprocessing = as_record(Preprocessing, entries.preprocessing, file)
    return SavedRun(
        folder, config, WeightsInfo.read(folder), entries.base_model, preprocessing, entries.needs
    )


@contextmanager
def writing_run(config: Config, transform: Any, dataset: Any, name: str = FINAL_FOLDER) -> Iterator[Path]:
    """Yield a folder for `save_weights`. When the block ends, it replaces `output_dir/name` whole.

    `dataset` is what the config's dataset section built, not its store.
    """
    with replace_folder(config.output_dir / name, is_ours=_is_run) as folder:
        preprocessing = save_preprocessing(config, transform, dataset, folder)
        processor_files = [file for file in folder.rglob("*") if file.is_file()]
        inherited = None if config.init_from is None else read_run(config.init_from).own_model
        if inherited:
            _copy_model(inherited, folder / _BASE_FOLDER)
        yield folder
        if is_whole := WeightsInfo.read(folder).language_model == "whole":
            shutil.rmtree(folder / _BASE_FOLDER, ignore_errors=True)
        needed = {*processor_files, *(file for pattern in _WEIGHT_FILES for file in folder.rglob(pattern))}
        needs = {file.relative_to(folder).as_posix(): _checksum(file) for file in sorted(needed)}
        base_model = None if inherited or is_whole else _absolute_if_folder(config.model)
        record = _RunRecord(base_model, vars(preprocessing), config.to_dict(), needs, _files(folder))
        values = dataclasses.asdict(record)
        # Only there, since a mesh's field may be called "token" too.
        for holder, key in ((values, "config"), (values["preprocessing"], "transform")):
            holder[key] = _without_secrets(holder[key])
        write_json(folder / RUN_FILE, {"format": _FORMAT, "version": _VERSION, **values})


def _checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, xxhash.xxh3_64).hexdigest()


def _absolute_if_folder(model: str) -> str:
    return str(Path(model).absolute()) if Path(model).is_dir() else model


def _copy_model(source: Path, target: Path) -> None:
    """Copy a model, so that a second stage loads when the first is gone. Hard links take no room."""
    target.mkdir()
    for file in (file for pattern in _MODEL_FILES for file in source.glob(pattern)):
        try:
            os.link(file.resolve(), target / file.name)
        except OSError:
            shutil.copyfile(file, target / file.name)


def _without_secrets(node: Any) -> Any:
    """Drop access tokens at any depth, since run folders get shared."""
    if isinstance(node, dict):
        return {key: _without_secrets(value) for key, value in node.items() if key not in _SECRET_KEYS}
    return [_without_secrets(item) for item in node] if isinstance(node, list) else node


def _files(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


def _is_run(folder: Path) -> bool:
    try:
        record = read_metadata(folder / RUN_FILE)
        return bool(record["format"] == _FORMAT) and set(_files(folder)) <= {*_ADDED_LATER, *record["files"]}
    except (OSError, StoreError, LookupError, TypeError):
        return False

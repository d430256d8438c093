"""Turning a folder of weights into a run."""

import dataclasses
import os
import shutil
from pathlib import Path
from typing import Any

from mmdata.atomic import flush
from mmdata.config.config import Config
from mmdata.config.credentials import without_secrets
from mmdata.config.live import recorded
from mmdata.desktop_files import is_desktop_file
from mmdata.errors import StoreError
from mmdata.evaluation.results import METRICS_FILE, PREDICTIONS_FILE
from mmdata.memmap.metadata import read_metadata
from mmdata.runs.preprocessing import save_preprocessing
from mmdata.runs.records import write_json
from mmdata.runs.run_folder import (
    BASE_FOLDER,
    EVAL_FOLDER,
    FORMAT,
    VERSION,
    RunRecord,
    checksum,
    read_run,
)
from mmdata.runs.run_paths import RUN_FILE
from mmdata.runs.weights import WeightsInfo

_MODEL_FILES = ("config.json", "generation_config.json", "model*.safetensors", "model.safetensors.index.json")
_WEIGHT_FILES = (*_MODEL_FILES, "adapter_*", "mesh_encoder.safetensors", "weights.json")
_ADDED_LATER = (RUN_FILE, EVAL_FOLDER, f"{EVAL_FOLDER}/{METRICS_FILE}", f"{EVAL_FOLDER}/{PREDICTIONS_FILE}")


class RunWriter:
    """Writes a run's files other than its weights. It reads all of its input when it is made.

    Args:
        dataset: What the config's dataset section built, not its store.
        scratch: A new folder, which must stay as long as the writer is used.
    """

    def __init__(self, config: Config, transform: Any, dataset: Any, scratch: Path) -> None:
        self._processor, self._base = scratch / "processor", scratch / BASE_FOLDER
        self._processor.mkdir(parents=True)
        preprocessing = save_preprocessing(config, transform, dataset, self._processor)
        self._preprocessing = recorded(vars(preprocessing))
        self._preprocessing["transform"] = without_secrets(self._preprocessing["transform"])
        self._config = without_secrets(recorded(config.to_dict()))
        inherited = None if config.init_from is None else read_run(config.init_from).own_model
        if inherited:
            _link_model(inherited, self._base)
        self._base_model = None if inherited else _absolute_if_folder(config.model)

    def complete(self, folder: Path, ignored: str = "") -> None:
        """Add the rest to what `save_weights` wrote. The run's record comes last, once all is on the disk."""
        shutil.copytree(self._processor, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        is_whole = WeightsInfo.read(folder).language_model == "whole"
        if self._base_model is None and not is_whole:
            _link_model(self._base, folder / BASE_FOLDER)
        names = [name for name in _names_in(folder) if name not in (ignored, RUN_FILE)]
        for name in names:
            flush(folder / name)
        checksums = {name: checksum(folder / name) for name in names if (folder / name).is_file()}
        weights = (file for pattern in _WEIGHT_FILES for file in folder.rglob(pattern))
        needed = {*_names_in(self._processor), *(file.relative_to(folder).as_posix() for file in weights)}
        record = RunRecord(
            None if is_whole else self._base_model,
            self._preprocessing,
            self._config,
            needs={name: each for name, each in checksums.items() if name in needed},
            files=names,
            needs_to_resume={name: each for name, each in checksums.items() if name not in needed},
        )
        write_json(folder / RUN_FILE, {"format": FORMAT, "version": VERSION, **dataclasses.asdict(record)})
        flush(folder / RUN_FILE)


def is_run(folder: Path) -> bool:
    """Whether the folder holds a run, and none of the user's files."""
    try:
        record = read_metadata(folder / RUN_FILE)
        written = {*_ADDED_LATER, *record["files"]}
        return bool(record["format"] == FORMAT) and written.issuperset(_names_in(folder))
    except (OSError, StoreError, LookupError, TypeError):
        return False


def _names_in(folder: Path) -> list[str]:
    paths = (path.relative_to(folder) for path in folder.rglob("*") if not is_desktop_file(path.name))
    # Jupyter keeps a copy there of any file that it has opened.
    return sorted(path.as_posix() for path in paths if ".ipynb_checkpoints" not in path.parts)


def _absolute_if_folder(model: str) -> str:
    return str(Path(model).absolute()) if Path(model).is_dir() else model


def _link_model(source: Path, target: Path) -> None:
    """Copy a model, so that a second stage loads when the first is gone. Hard links take no room."""
    target.mkdir(exist_ok=True)
    for file in (file for pattern in _MODEL_FILES for file in source.glob(pattern)):
        (target / file.name).unlink(missing_ok=True)
        try:
            os.link(file.resolve(), target / file.name)
        except OSError:
            shutil.copyfile(file, target / file.name)

"""The folder that a run leaves: its weights, and all that is needed to use them. See docs/runs.md."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from mmdata.config.config import Config
from mmdata.errors import DataError, StoreError
from mmdata.memmap.metadata import read_metadata
from mmdata.runs.preprocessing import Preprocessing
from mmdata.runs.records import as_record
from mmdata.runs.run_paths import RUN_FILE, find_run
from mmdata.runs.weights import WeightsInfo

EVAL_FOLDER = "eval"
BASE_FOLDER = "base"
FORMAT = "mmdata-run"
VERSION = 1


@dataclass(frozen=True)
class RunRecord:
    base_model: str | None
    preprocessing: dict[str, Any]
    config: dict[str, Any]
    # The files that loading needs, with their checksums. A checkpoint's others may be deleted.
    needs: dict[str, str]
    files: list[str]
    # The checksums of those others. The first release wrote none.
    needs_to_resume: dict[str, str]


@dataclass(frozen=True)
class SavedRun:
    """A run's records. Reading them imports nothing that they name."""

    folder: Path
    config: Config
    weights_info: WeightsInfo
    base_model: str | None
    preprocessing: Preprocessing
    _record: RunRecord

    def verify(self, *, to_resume: bool = False) -> None:
        record = self._record
        for name in record.files if to_resume else ():
            if not (self.folder / name).exists():
                raise StoreError("is missing, so the checkpoint is damaged", file=self.folder / name)
        for name, expected in (record.needs | (record.needs_to_resume if to_resume else {})).items():
            if checksum(self.folder / name) != expected:
                raise StoreError(
                    "is damaged or edited: it is not as training wrote it", file=self.folder / name
                )

    @property
    def weights_digest(self) -> str:
        """Changes with any file that loading needs."""
        return xxhash.xxh3_64_hexdigest(repr(sorted(self._record.needs.items())).encode())

    @property
    def own_model(self) -> Path | None:
        """The folder of the pretrained weights, if this run or an earlier stage changed them."""
        if self.weights_info.language_model == "whole":
            return self.folder
        return self.folder / BASE_FOLDER if self.base_model is None else None


def read_run(path: str | os.PathLike[str]) -> SavedRun:
    """Read a run's records from a config's `output_dir`, its `final` folder or a checkpoint, by any name."""
    folder = find_run(path)
    file = folder / RUN_FILE
    record = read_metadata(file)
    if record.get("format") != FORMAT:
        raise StoreError("was not written by mmdata train", file=file)
    if type(version := record.get("version")) is not int:
        raise StoreError(f"is damaged: its version is {version!r:.40}, not a whole number", file=file)
    if version != VERSION:
        reason = f"has format version {version!r}, and this mmdata reads version {VERSION}: upgrade mmdata"
        raise StoreError(reason, file=file)
    entries = as_record(RunRecord, {"needs_to_resume": {}} | record, file)
    for name in entries.needs | entries.needs_to_resume:
        is_outside = name.startswith("/") or ".." in name.split("/")
        if is_outside or (name in entries.needs and not (folder / name).is_file()):
            raise StoreError(f"the run is incomplete: {name!r} is missing", file=folder)
    try:
        config = Config.from_dict(entries.config)
    except DataError as error:
        raise StoreError(f"is damaged: {error}", file=file) from None
    preprocessing = as_record(Preprocessing, entries.preprocessing, file)
    return SavedRun(folder, config, WeightsInfo.read(folder), entries.base_model, preprocessing, entries)


def checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, xxhash.xxh3_64).hexdigest()

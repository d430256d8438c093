"""The folder of one training: its checkpoints, and the commit of its final weights."""

import itertools
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rich.filesize import decimal
from safetensors import SafetensorError
from torch.distributed.checkpoint.api import CheckpointException

from mmdata.atomic import flush
from mmdata.config.config import Config
from mmdata.desktop_files import holds_users_files
from mmdata.errors import StoreError
from mmdata.evaluation.results import delete_results
from mmdata.memmap.atomic import check_replaceable, move_over
from mmdata.runs.run_paths import FINAL_FOLDER
from mmdata.runs.run_writer import RunWriter, is_run
from mmdata.training.saving.lock import locked

_CHECKPOINT = re.compile(r"checkpoint-(\d+)")
_DRAFT = f"{FINAL_FOLDER}-new"
STOPPED = "stopped-at-"
_SCRATCH = ".mmdata-scratch"
# This file marks a folder that is still being written, or is being deleted.
_UNFINISHED = ".unfinished"


def checkpoint_name(step: int) -> str:
    return f"checkpoint-{step}"


def checkpoints_in(folder: Path) -> list[Path]:
    """Return the checkpoints, the oldest first."""
    steps = {int(found[1]): path for path in folder.glob("*") if (found := _CHECKPOINT.fullmatch(path.name))}
    return [steps[step] for step in sorted(steps)]


class OutputDir:
    """Only the first rank calls its methods, and only while it holds the folder."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.final = self.path / FINAL_FOLDER

    @contextmanager
    def held(self) -> Iterator[None]:
        """Lock the folder, and make sure that the final weights can be put into it."""
        with locked(self.path):
            self._clear_unfinished()
            try:
                self._try_commit()
                yield
            finally:
                self._clear_unfinished()

    def _clear_unfinished(self) -> None:
        shutil.rmtree(self.path / _SCRATCH, ignore_errors=True)
        beside = self.final.resolve().parent
        for folder in [*checkpoints_in(self.path), *beside.glob(f"{_DRAFT}*"), *beside.glob(f"{STOPPED}*")]:
            with suppress(OSError):
                if (folder / _UNFINISHED).exists() or not holds_users_files(folder):
                    _delete(folder)

    def _try_commit(self) -> None:
        check_replaceable(self.final.resolve(), is_run)
        trial = self.path / _SCRATCH / "trial"
        trial.mkdir(parents=True)
        (trial / "file").touch()
        try:
            trial.rename(trial.with_name("renamed"))
        except OSError as error:
            reason = f"cannot rename a folder ({error.strerror}), as a mounted bucket may not"
            raise StoreError(f"{reason}. Train on another disk, and copy the run", file=self.path) from None

    def record(self, config: Config, transform: Any, dataset: Any, weight_bytes: int) -> None:
        """Gather all that a run holds beside its weights, so that no save reads the data or `init_from`."""
        with reporting_failed_writes(self.path):
            self._writer = RunWriter(config, transform, dataset, self.path / _SCRATCH / "run")
        if weight_bytes > (free := shutil.disk_usage(self.path).free):
            reason = f"the trained weights will take {decimal(weight_bytes)}"
            raise StoreError(f"has too little space: {reason}, and {decimal(free)} is free", file=self.path)

    def begin(self, folder: Path) -> None:
        with reporting_failed_writes(folder):
            folder.mkdir(exist_ok=True)
            (folder / _UNFINISHED).touch()
            flush(folder)

    def _finish(self, folder: Path) -> None:
        with reporting_failed_writes(folder):
            self._writer.complete(folder, ignored=_UNFINISHED)
            (folder / _UNFINISHED).unlink()
            flush(folder)
            flush(folder.parent)

    def finish_checkpoint(self, folder: Path, limit: int | None, best_step: int | None) -> None:
        """Make the checkpoint whole, and only then delete those beyond the limit."""
        self._finish(folder)
        if limit is not None and limit > 0:
            checkpoints = checkpoints_in(self.path)
            spare = [each for each in checkpoints[:-1] if each.name != checkpoint_name(best_step or 0)]
            for each in spare[: max(len(checkpoints) - limit, 0)]:
                _delete(each)

    def save_final(self, save_weights: Callable[[Path], None]) -> None:
        """Write the run, and let it replace `final`. If that fails, the error says where the weights are."""
        draft = self.save_beside_final(_DRAFT, save_weights)
        try:
            check_replaceable(self.final.resolve(), is_run)
            # An earlier run's results must not pass for those of the new weights.
            delete_results(self.path)
            move_over(draft, self.final, is_ours=is_run)
        except (StoreError, OSError) as error:
            raise StoreError(f"the trained weights are kept in {draft}, and not in final: {error}") from None

    def save_beside_final(self, name: str, save_weights: Callable[[Path], None]) -> Path:
        """Write the run into a new folder of this name, or of this name and a number."""
        names = (name if number == 1 else f"{name}-{number}" for number in itertools.count(1))
        folder = next(path for each in names if not (path := self.final.resolve().with_name(each)).exists())
        try:
            self._write(folder, save_weights)
        except StoreError as error:
            with suppress(OSError):
                _delete(folder)
            raise self._rescued(error, save_weights) from None
        return folder

    def _write(self, folder: Path, save_weights: Callable[[Path], None]) -> None:
        self.begin(folder)
        with reporting_failed_writes(folder):
            save_weights(folder)
        self._finish(folder)

    def _rescued(self, error: StoreError, save_weights: Callable[[Path], None]) -> StoreError:
        """Try the folder for temporary files, which is often on another disk."""
        try:
            folder = Path(tempfile.mkdtemp(prefix="mmdata-run-"))
        except OSError:
            return error
        try:
            self._write(folder, save_weights)
        except StoreError:
            shutil.rmtree(folder, ignore_errors=True)
            return error
        return StoreError(f"{error.reason}. The trained weights are kept in {folder}", file=error.file)


@contextmanager
def reporting_failed_writes(folder: Path) -> Iterator[None]:
    """Give the errors that torch and safetensors raise on a full disk the usual form."""
    try:
        yield
    except (OSError, RuntimeError, SafetensorError, CheckpointException) as error:
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise StoreError(f"could not be written: {cause}", file=folder) from error


def _delete(folder: Path) -> None:
    if folder.is_symlink():  # What it points to belongs to another run.
        folder.unlink()
        return
    (marker := folder / _UNFINISHED).touch()
    for path in set(folder.iterdir()) - {marker}:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    shutil.rmtree(folder)

"""Replace a folder atomically."""

import ctypes
import errno
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mmdata.atomic import flush
from mmdata.desktop_files import holds_users_files
from mmdata.errors import StoreError
from mmdata.memmap.files import folder_identity
from mmdata.memmap.staging import Staging, clear_dead_attempts, rename_if_vacant, staging_beside

_renameat2 = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
_CANNOT_EXCHANGE = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EPERM}


@contextmanager
def replace_folder(path: str | os.PathLike[str], *, is_ours: Callable[[Path], bool]) -> Iterator[Path]:
    """Yield an empty folder beside `path`, which takes the place of `path` if the block succeeds.

    Whatever was at `path` is deleted, so it must be absent, an empty folder, or a folder for which `is_ours`
    is true. That is checked before the block and again after it. `is_ours` must be false for a folder to
    which a user has added files; it may raise a StoreError that names them instead.
    """
    # Resolved, so that a link keeps pointing at the folder and "." has a parent.
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    clear_dead_attempts(target)
    check_replaceable(target, is_ours)
    with staging_beside(target) as staging:
        # The new folder keeps the permissions of the old one.
        with suppress(FileNotFoundError):
            shutil.copymode(target, staging.folder)
        yield staging.folder
        _flush_tree(staging.folder)
        _commit(staging.folder, staging, is_ours)
        flush(target.parent)


def move_over(folder: Path, path: Path, *, is_ours: Callable[[Path], bool]) -> None:
    """Let a finished folder beside `path` take its place, as in `replace_folder`. On failure it stays."""
    target = path.resolve()
    clear_dead_attempts(target)
    with staging_beside(target) as staging:
        with suppress(FileNotFoundError):
            shutil.copymode(target, folder)
        _commit(folder, staging, is_ours)
        # After an exchange, `folder` holds the old contents. The staging deletes them.
        with suppress(FileNotFoundError):
            folder.rename(staging.folder)
        flush(target.parent)


def check_replaceable(target: Path, is_ours: Callable[[Path], bool]) -> None:
    # If another save swaps the folder during the check, the check is repeated.
    while (identity := folder_identity(target)) is not None:
        try:
            _check_existing(target, is_ours)
        except (StoreError, FileNotFoundError):
            if folder_identity(target) == identity:
                raise
        else:
            return


def _check_existing(target: Path, is_ours: Callable[[Path], bool]) -> None:
    if not target.is_dir():
        raise StoreError("exists and is not a folder. Remove it, or choose another path", file=target)
    if holds_users_files(target) and not is_ours(target):
        raise StoreError(
            "holds files that were not written here by mmdata, so it is not replaced. "
            "Remove it, or choose another path",
            file=target,
        )
    if os.path.ismount(target):
        raise StoreError("is a mount point, which cannot be replaced. Choose a folder in it", file=target)
    if not os.access(target, os.W_OK):
        raise StoreError("is read-only, so it is not replaced", file=target)


def _commit(folder: Path, staging: Staging, is_ours: Callable[[Path], bool]) -> None:
    with _keeping_working_directory(staging.target):
        while True:
            check_replaceable(staging.target, is_ours)
            if rename_if_vacant(folder, staging.target):
                return
            # Without an atomic exchange, another save may remove or create the target at any step.
            with suppress(FileNotFoundError):
                if _exchange(folder, staging.target):
                    return
                shutil.rmtree(staging.set_aside, ignore_errors=True)
                staging.target.rename(staging.set_aside)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step. False if the system or the file system cannot."""
    if _renameat2 is None:
        return False
    if _renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0:
        return True
    code = ctypes.get_errno()
    if code not in _CANNOT_EXCHANGE:
        raise OSError(code, os.strerror(code), str(second))
    return False


@contextmanager
def _keeping_working_directory(target: Path) -> Iterator[None]:
    """Re-enter the working directory if it was in the replaced folder, which is now deleted."""
    try:
        before = Path.cwd()
    except FileNotFoundError:
        before = None
    yield
    if before is not None and before.is_relative_to(target):
        os.chdir(before if before.is_dir() else target)


def _flush_tree(folder: Path) -> None:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                _flush_tree(Path(entry))
            elif entry.is_file(follow_symlinks=False):
                flush(Path(entry))
    flush(folder)

"""The hidden staging folders and lock file beside a folder that is being replaced."""

import errno
import fcntl
import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_LOCK_SUFFIX = ".lock"


class Staging:
    """The paths of one attempt to replace `target`.

    Its lock file is made first and removed last. The lock dies with the process, which is how a killed
    attempt differs from a live one.
    """

    def __init__(self, target: Path, lock_file: Path) -> None:
        self.target = target
        self.lock_file = lock_file
        self.folder = lock_file.with_suffix(".new")
        self.set_aside = lock_file.with_suffix(".old")

    def clear(self) -> None:
        """Remove the attempt's files, first putting back an earlier folder that it left set aside."""
        if self.set_aside.exists() and not self.target.exists():
            # Another save may fill the gap first, and then its folder is the one to keep.
            rename_if_vacant(self.set_aside, self.target)
        shutil.rmtree(self.folder, ignore_errors=True)
        if self.set_aside.exists():
            # Renamed first, so that a half-deleted folder is never put back.
            self.set_aside.rename(self.folder)
            shutil.rmtree(self.folder, ignore_errors=True)
        # NFS cannot delete files that are still mapped. The lock file then stays, and a later save retries.
        if not self.folder.exists():
            self.lock_file.unlink(missing_ok=True)


def rename_if_vacant(source: Path, target: Path) -> bool:
    try:
        source.rename(target)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True


@contextmanager
def staging_beside(target: Path) -> Iterator[Staging]:
    """Yield a new attempt with an empty folder, which is locked while in use and removed afterwards."""
    lock_file, descriptor = _new_lock(target)
    staging = Staging(target, lock_file)
    try:
        staging.folder.mkdir()
        yield staging
    finally:
        try:
            staging.clear()
        finally:
            os.close(descriptor)


def clear_dead_attempts(target: Path) -> None:
    prefix = _prefix(target)
    # os.listdir makes no Path for each of what may be thousands of siblings.
    for name in os.listdir(target.parent):  # noqa: PTH208
        if name.startswith(prefix) and name.endswith(_LOCK_SUFFIX):
            lock_file = target.with_name(name)
            # An attempt that is live, just finished or another user's is left alone.
            with suppress(OSError), lock_file.open("r+b") as stream:
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                Staging(target, lock_file).clear()


def _new_lock(target: Path) -> tuple[Path, int]:
    while True:
        lock_file = target.with_name(f"{_prefix(target)}{secrets.token_hex(8)}{_LOCK_SUFFIX}")
        descriptor = os.open(lock_file, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        # On a file system without locks nobody else gets the lock either, so the attempt counts as live.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        # Another save may have found the file just before it was locked, and cleared it.
        if lock_file.exists():
            return lock_file, descriptor
        os.close(descriptor)


def _prefix(target: Path) -> str:
    # A digest, because the target's own name may already be as long as a name can be.
    return f".mmdata-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}-"

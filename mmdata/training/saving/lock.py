"""One training at a time in an output_dir."""

import errno
import fcntl
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mmdata.errors import DataError

_LOCK_FILE = ".mmdata-lock"
# The locks of this process. lockf alone would let a second thread take one of them again.
_held: set[Path] = set()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder and lock it. If the new folder stays empty, it is removed again."""
    made = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = _lock(file := folder.resolve() / _LOCK_FILE)
    except OSError as error:
        raise DataError(f"cannot be used as training.output_dir: {error.strerror}", file=folder) from None
    _held.add(file)
    try:
        yield
    finally:
        with suppress(OSError):
            file.unlink()
        os.close(descriptor)
        _held.remove(file)
        with suppress(OSError):
            for each in made:
                each.rmdir()


def _lock(file: Path) -> int:
    while file not in _held:
        descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            # Unlike flock, it is not inherited by loader workers, which outlive a killed run for a while.
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                os.close(descriptor)
                break
            warnings.warn(f"{file.parent} cannot be locked: start only one training in it", stacklevel=1)
            return descriptor
        # The run that held it may have ended, and deleted the file, since it was opened.
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), file.stat()):
                return descriptor
        os.close(descriptor)
    reason = "is locked, since another training is running in it. Wait, or choose another training.output_dir"
    raise DataError(reason, file=file.parent)

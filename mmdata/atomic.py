"""Writing a file so that it is whole or absent, even after a crash."""

import errno
import os
import secrets
from pathlib import Path


def write_atomically(file: Path, data: bytes, *, draft_folder: Path | None = None) -> None:
    """Write a draft and rename it to `file`. The draft lies in `draft_folder`, or else beside the file."""
    draft = (draft_folder or file.parent) / f".draft-{secrets.token_hex(8)}"
    try:
        draft.write_bytes(data)
        flush(draft)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
    flush(file.parent)


def flush(path: Path) -> None:
    """Wait until a file's bytes, or a folder's entries, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot sync a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)

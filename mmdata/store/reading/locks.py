"""Locks between the threads and processes of a machine, which a kill releases and a fork does not copy."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_descriptors: set[int] = set()
_guard = threading.RLock()


def _close_inherited() -> None:
    # A loader worker would keep its parent's locks after the parent was killed, and wait for them itself.
    while _descriptors:
        os.close(_descriptors.pop())
    _guard.release()


os.register_at_fork(before=_guard.acquire, after_in_parent=_guard.release, after_in_child=_close_inherited)


@contextmanager
def locked(file: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold the file's lock. Without `wait`, raise BlockingIOError if it is taken."""
    with _guard:
        _descriptors.add(descriptor := os.open(file, os.O_RDWR | os.O_CREAT, 0o666))
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        with _guard:
            _descriptors.remove(descriptor)
            os.close(descriptor)

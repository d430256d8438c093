"""Opening and mapping stored files, read-only."""

import ctypes
import errno
import mmap
import os
import platform
import stat
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mmdata.errors import StoreError

# Python's mmap objects keep a duplicate of the descriptor, and a store maps more files than may be open.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_MAP_FAILED = ctypes.c_void_p(-1).value

# Without this flag Linux refuses a writable private map larger than RAM. Python names it only from 3.13.
_LINUX_NORESERVE = 0x40 if platform.machine().startswith("ppc") else 0x4000
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", _LINUX_NORESERVE if sys.platform == "linux" else 0)

_BAD_PATH = {errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EACCES}


class _Mapping:
    """Mapped pages, released when the last array or tensor over them is."""

    # Held by the class, because module globals may be gone when the last map dies at exit.
    _unmap = _libc.munmap

    def __init__(self, address: int, size: int) -> None:
        self._span = (address, size)
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": (size,),
            "typestr": "|u1",
        }

    def __del__(self) -> None:
        self._unmap(*self._span)


def open_stored(file: str) -> tuple[int, int]:
    """Open a regular file read-only, and return its descriptor and size."""
    try:
        # Without O_NONBLOCK, a pipe in the file's place would hang here.
        descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        raise StoreError("is missing", file=file) from None
    except OSError as error:
        if error.errno not in _BAD_PATH:
            raise
        raise StoreError(f"cannot be opened: {error.strerror}", file=file) from None
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        raise StoreError("is not a regular file", file=file)
    return descriptor, status.st_size


def map_copy_on_write(file: str, size: int) -> NDArray[np.uint8]:
    """Memory-map a file that must be `size` bytes long. It is read on use, and edits stay in memory."""
    descriptor, actual_size = open_stored(file)
    try:
        if actual_size != size:
            raise StoreError(f"has {actual_size} bytes, but its meta.json describes {size}", file=file)
        access = mmap.PROT_READ | mmap.PROT_WRITE
        address = _libc.mmap(None, size, access, mmap.MAP_PRIVATE | _MAP_NORESERVE, descriptor, 0)
        if address == _MAP_FAILED:
            raise _mapping_error(ctypes.get_errno(), file)
    finally:
        os.close(descriptor)
    return np.asarray(_Mapping(address, size))


def _mapping_error(code: int, file: str) -> OSError:
    hint = " (too many tensors loaded at once? See vm.max_map_count)" if code == errno.ENOMEM else ""
    return OSError(code, os.strerror(code) + hint, file)


def folder_identity(folder: Path) -> tuple[int, int] | None:
    """Return a value that changes when the folder is replaced, or None if the path does not exist."""
    try:
        status = folder.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    # The inode alone is not enough: the next save but one may reuse it.
    return status.st_ino, status.st_ctime_ns

"""The files that building samples read, and whether they are still the same.

Which files a row leads to is known only to its transforms: a mesh names its materials, and a user's code
opens what it likes. So they are not predicted but watched, through Python's audit events.
"""

import functools
import hashlib
import os
import re
import site
import stat
import sys
import sysconfig
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xxhash

import mmdata
from mmdata.desktop_files import is_desktop_file

_ABSENT = "absent"
# A larger file is known by its size and times alone, since a transform may read only a little of it.
_MAX_HASHED_BYTES = 64 << 20
# So are the files of a mesh folder. A store may refer to one, and its readers go by those times.
_STAMPED_NAMES = (".memmap", "/meta.json", "/mmdata.json")
# File times are coarse, so a file this new may change again and keep them.
_SETTLING_NS = 2 * 10**9
_NETWORK_EVENTS = frozenset({"urllib.Request", "http.client.send", "socket.getaddrinfo"})
_EVENTS = _NETWORK_EVENTS | {"open", "os.listdir", "os.scandir"}
# Code is covered by the fingerprint, and which of it gets loaded depends on what ran before.
_CODE_PATH = re.compile(r"/__pycache__(/|$)|\.(dist|egg)-info/|\.nb[ic]$")
(PACKAGE_FOLDER,) = mmdata.__path__
LIBRARY_FOLDERS = tuple(
    {
        f"{spelling}{os.sep}"
        for folder in (
            sysconfig.get_path("stdlib"),
            *site.getsitepackages(),
            site.getusersitepackages(),
            # Environments that are layered on others, and Debian's.
            *(entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))),
            PACKAGE_FOLDER,
        )
        for spelling in (folder, os.path.realpath(folder))
    }
)
_IGNORED_FOLDERS = (*LIBRARY_FOLDERS, "/proc/", "/sys/")


@dataclass
class InputFiles:
    """The files and folders that were read, each with a digest and a stat stamp that spares rehashing."""

    cwd: str
    files: dict[str, list[str | None]] = field(default_factory=dict)
    used_network: bool = False

    def first_change(self, store: Path) -> str | None:
        """Return the first file that would now be read differently, if there is one."""
        changed = (
            file
            for file, (stamp, digest) in self.files.items()
            if (stamp is None or stamp != _stamp(_status(file))) and digest != digest_of(file, store)
        )
        return self.shadowing_file() or next(changed, None)

    def shadowing_file(self) -> str | None:
        """Return a file that a relative path names from here, if it named a different one from `cwd`."""
        if (here := Path.cwd()) != Path(self.cwd):
            for file, (_, digest) in self.files.items():
                if digest != _ABSENT and Path(file).is_relative_to(self.cwd):
                    other = str(here / Path(file).relative_to(self.cwd))
                    if digest_of(other) not in (_ABSENT, digest):
                        return other
        return None


def _status(file: str) -> os.stat_result | None:
    try:
        return os.stat(file)  # noqa: PTH116 (this runs for each of millions of files)
    except (OSError, ValueError):
        return None


def _stamp(status: os.stat_result | None) -> str:
    # Unlike the modification time, the change time cannot be set back.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}" if status else _ABSENT


def digest_of(file: str, store: Path | None = None) -> str:
    """Hash a file's bytes, or the names in a folder other than that of `store`."""
    if (status := _status(file)) is None:
        return _ABSENT
    try:
        if stat.S_ISDIR(status.st_mode):
            paths = Path(file).resolve().iterdir()
            names = sorted(path.name for path in paths if path != store and not is_desktop_file(path.name))
            return xxhash.xxh3_128_hexdigest(ascii(names).encode())
        if not stat.S_ISREG(status.st_mode):
            return "not a file"
        if status.st_size > _MAX_HASHED_BYTES or file.endswith(_STAMPED_NAMES):
            return _stamp(status)
        with Path(file).open("rb") as stream:
            return hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()
    except OSError:
        return f"unreadable {_stamp(status)}"


class FileWatcher:
    def __init__(self, store: Path, data_files: Collection[str]) -> None:
        self.inputs = InputFiles(str(Path.cwd()))
        self._store = store
        self._data_folders = {Path(file).parent for file in data_files}
        self._ignored = (*_IGNORED_FOLDERS, f"{store}{os.sep}")
        # The fingerprint covers the rows.
        self._seen = set(data_files)

    def on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _NETWORK_EVENTS:
            self.inputs.used_network = True
        elif isinstance(arguments[0], str | bytes | os.PathLike):
            file = str(Path(os.fsdecode(arguments[0])).absolute())
            if event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC):
                # What a transform writes and reads back is no input.
                self._seen.add(file)
            elif not _is_importing():
                self.add_file(file)

    def add_file(self, file: str) -> None:
        if file in self._seen or f"{file}{os.sep}".startswith(self._ignored) or _CODE_PATH.search(file):
            return
        self._seen.add(file)
        self._record(file)
        # A relative path is tried beside the data file first, so a new file there would replace this one.
        path = Path(file)
        if path.is_relative_to(self.inputs.cwd):
            for folder in self._data_folders:
                if not path.is_relative_to(folder) or folder in Path(self.inputs.cwd).parents:
                    self._record(str(folder / path.relative_to(self.inputs.cwd)))

    def _record(self, file: str) -> None:
        status = _status(file)
        is_settled = status is None or time.time_ns() - status.st_ctime_ns > _SETTLING_NS
        self.inputs.files.setdefault(
            file, [_stamp(status) if is_settled else None, digest_of(file, self._store)]
        )


def _is_importing() -> bool:
    """Whether the event came from a search for a module or for a package's metadata."""
    return str(sys._getframe(3).f_globals.get("__name__")).startswith(("importlib", "_frozen_importlib"))


_watcher: ContextVar[FileWatcher | None] = ContextVar("watcher", default=None)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS and (watcher := _watcher.get()) is not None:
        # Off meanwhile, since the watcher reads the file too.
        token = _watcher.set(None)
        try:
            watcher.on_event(event, arguments)
        finally:
            _watcher.reset(token)


@functools.cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)


@contextmanager
def watching(store: Path, data_files: Collection[str]) -> Iterator[FileWatcher]:
    """Record each file before this thread reads it, so that one which changes meanwhile counts as changed."""
    _install_hook()
    watcher = FileWatcher(store, data_files)
    token = _watcher.set(watcher)
    try:
        yield watcher
    finally:
        _watcher.reset(token)

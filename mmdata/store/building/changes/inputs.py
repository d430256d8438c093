"""What building samples depended on beside the rows and the code, and whether it is still the same."""

import functools
import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from mmdata.desktop_files import is_desktop_file
from mmdata.store.building.changes.code import version_of
from mmdata.store.format.references import folder_stamp

ABSENT = "absent"
WORKING_FOLDER = "cwd"
# A larger file is known by its size and times alone, since a transform may read only a little of it.
_MAX_HASHED_BYTES = 4 << 30
# File times are coarse, so a file this new may change again and keep them.
_SETTLING_NS = 2 * 10**9

# The folders that names start from, by labels that stay the same when the project moves.
Roots = Mapping[str, str]


class Input(NamedTuple):
    """A name below a root, or an absolute one. `kind` says what about it counts."""

    kind: str
    root: str
    name: str

    def path(self, roots: Roots) -> str:
        root = roots.get(self.root, "")
        return f"{root}/{self.name}" if root and self.name else root or self.name


class State(NamedTuple):
    """An input's digest. While a file has the `stamp` of its size and times, it is not hashed again."""

    digest: str
    stamp: str | None = None


Inputs = dict[Input, State]


def state_of(kind: str, path: str, store: object, earlier: State | None = None) -> State:
    if kind in ("file", "rival"):
        return _file_state(path, earlier)
    if kind == "library":
        return State(version_of(path))
    try:
        if kind == "reference":
            return State(f"{os.path.realpath(path)} {folder_stamp(path)}")
        if kind == "any case":
            wanted = Path(path).name.casefold()
            return _listing(Path(path).parent, lambda each: each.name.casefold() == wanted)
        return _listing(Path(path).resolve(), lambda each: each != store and not is_desktop_file(each.name))
    except (OSError, ValueError):
        return State(ABSENT)


def _listing(folder: Path, counts: Callable[[Path], bool]) -> State:
    names = sorted(path.name for path in folder.iterdir() if counts(path))
    return State(xxhash.xxh3_128_hexdigest(ascii(names).encode()))


def _file_state(file: str, earlier: State | None) -> State:
    try:
        status = os.stat(file)  # noqa: PTH116 (this runs for each of millions of files)
    except (OSError, ValueError):
        return State(ABSENT)
    if not stat.S_ISREG(status.st_mode):
        return State("not a file")
    # Unlike the modification time, the change time cannot be set back.
    stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
    if earlier is not None and earlier.stamp == stamp:
        return earlier
    if status.st_size > _MAX_HASHED_BYTES:
        return State(stamp)
    if time.time_ns() - status.st_ctime_ns <= _SETTLING_NS:
        return State(_file_digest.__wrapped__(file, stamp))
    return State(_file_digest(file, stamp), stamp)


@functools.lru_cache(4096)
def _file_digest(file: str, stamp: str) -> str:
    try:
        with open(file, "rb", buffering=0) as stream:  # noqa: PTH123
            return hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()
    except OSError:
        return f"unreadable {stamp}"


def first_change(inputs: Inputs, roots: Roots, store: object) -> str | None:
    """Say which input has changed, if one has. The stamps of the others are brought up to date."""
    for each, earlier in inputs.items():
        now = state_of(each.kind, path := each.path(roots), store, earlier)
        if now.digest == earlier.digest:
            inputs[each] = now
        elif each.kind == "library":
            return f"{path} was {earlier.digest or 'absent'} and is now {now.digest or 'absent'}"
        # A rival is a file that code may open in place of the one that it did open.
        elif (each.kind, now.digest) != ("rival", ABSENT):
            how = (
                "is gone" if now.digest == ABSENT else "is new" if earlier.digest == ABSENT else "has changed"
            )
            return f"{path} {how}"
    return None


def to_rows(inputs: Inputs) -> list[list[Any]]:
    return [[*each, *state] for each, state in inputs.items()]


def from_rows(rows: Iterable[list[Any]]) -> Inputs:
    return {Input(kind, root, name): State(digest, stamp) for kind, root, name, digest, stamp in rows}

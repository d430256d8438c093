"""Looking for files. Each lookup raises an audit event, so that a store also records absent files."""

import os
import sys
from pathlib import Path

from mmdata.io.members import open_archive

LOOK_EVENT = "mmdata.look"
LOOK_IN_ANY_CASE_EVENT = "mmdata.look_in_any_case"


def is_in(folder: Path, name: str) -> bool:
    """Whether a folder, or a zip or tar that stands for one, holds the name."""
    if is_archive_for(folder, name):
        sys.audit(LOOK_EVENT, folder, "")
        return name in open_archive(folder)
    sys.audit(LOOK_EVENT, folder, name)
    return os.path.exists(folder / name)  # noqa: PTH110 (Path.exists raises on a name that is too long)


def is_archive_for(folder: Path, name: str) -> bool:
    """Whether `name` is to be looked up in an archive: `folder` is a file, and `name` is relative."""
    return not name.startswith("/") and os.path.isfile(folder)  # noqa: PTH113


def find_in_any_case(path: Path) -> Path | None:
    """Find a file as Windows would, since files made there often name each other in another case."""
    if path.is_file():
        return path
    sys.audit(LOOK_IN_ANY_CASE_EVENT, path)
    with os.scandir(path.parent) as entries:
        matches = [Path(e) for e in entries if e.name.casefold() == path.name.casefold() and e.is_file()]
    return min(matches, default=None)

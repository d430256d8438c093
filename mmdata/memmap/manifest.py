"""The file that marks a folder as a saved tree, with the format version and what the save wrote."""

import os
from itertools import filterfalse
from pathlib import Path

from mmdata.desktop_files import is_desktop_file
from mmdata.errors import located
from mmdata.memmap.layout import MANIFEST_FILE
from mmdata.memmap.metadata import Metadata, check_version, entry, read_metadata, write_metadata

FORMAT_VERSION = 1


def write_manifest(folder: Path) -> None:
    write_metadata(folder / MANIFEST_FILE, {"format_version": FORMAT_VERSION, "contents": _contents(folder)})


def read_manifest(folder: Path) -> Metadata:
    file = f"{folder}/{MANIFEST_FILE}"
    with located(file=file):
        manifest = read_metadata(file)
        check_version(manifest, "format_version", FORMAT_VERSION)
        entry(manifest, "contents", list)
    return manifest


def is_memmap_folder(folder: Path) -> bool:
    """Whether the folder is marked as one that `save_memmap` wrote. It may be damaged or have additions."""
    return (folder / MANIFEST_FILE).is_file()


def added_paths(folder: Path) -> list[str]:
    """List the relative paths in a saved folder that the save did not write."""
    written = {MANIFEST_FILE, *map(str, read_manifest(folder)["contents"])}
    return [path for path in _contents(folder) if path not in written]


def _contents(folder: Path) -> list[str]:
    return sorted(
        (Path(parent).relative_to(folder) / name).as_posix()
        for parent, folders, files in os.walk(folder)
        for name in (*folders, *filterfalse(is_desktop_file, files))
    )

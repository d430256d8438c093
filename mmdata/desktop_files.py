"""The files that a file manager leaves in any folder that it shows. They are not the user's files."""

from pathlib import Path

_NAMES = frozenset({".ds_store", "thumbs.db", "ehthumbs.db", "desktop.ini", ".directory", "icon\r"})


def is_desktop_file(name: str) -> bool:
    # macOS keeps a file's attributes in "._NAME" on disks that cannot hold them.
    return name.casefold() in _NAMES or name.startswith("._")


def holds_users_files(folder: Path) -> bool:
    return any(path.is_dir() or not is_desktop_file(path.name) for path in folder.iterdir())

"""A preset's choice of files within its Hub repository."""

import os
from pathlib import Path
from typing import Any

from mmdata.io.rows.files import FORMAT_NAMES, is_hub_name
from mmdata.io.url_paths import is_url


def hub_option(source: Any, key: str, value: Any, *, default: str) -> dict[str, Any]:
    """Return `{key: value}` for `load_dataset`, or `{}` if `source` is no repository to pick files from.

    So a preset opens a user's own file or rows, with no need to unset its defaults.
    """
    if not isinstance(source, str | os.PathLike):
        return {}
    if is_url(source):
        return {key: value} if key == "data_files" and value != default else {}
    name, folder = os.fspath(source), Path(source).expanduser()
    if folder.is_dir():
        has_subsets = key == "name" and _card_lists_subsets(folder / "README.md")
        applies = value != default or has_subsets or (folder / value).exists()
    else:
        applies = key == "data_files" if name in FORMAT_NAMES else is_hub_name(name)
    return {key: value} if applies else {}


def _card_lists_subsets(card: Path) -> bool:
    return card.is_file() and b"config_name:" in card.read_bytes()

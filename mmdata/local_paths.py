"""Paths that must be local. A URL would otherwise be taken for a folder called "s3:"."""

import os
import re
from pathlib import Path

from mmdata.errors import DataError

# One slash, since a Path collapses the two. One letter is a drive, and fsspec chains schemes with "::".
_URL = re.compile(r"\s*(?:\w+::)*([A-Za-z][A-Za-z0-9+.-]+):/")


def has_scheme(path: str | os.PathLike[str]) -> bool:
    """Whether the path starts like a URL. Unlike in `is_url`, "file://" and Path("s3://a") count."""
    return _URL.match(os.fsdecode(path)) is not None


def refuse_url(path: str | os.PathLike[str], what: str) -> None:
    """Raise DataError if `path` is a URL. `what` names the argument, as in "output_dir"."""
    if found := _URL.match(os.fsdecode(path)):
        # Only the scheme is shown: a login or a signature may be anywhere in the rest.
        raise DataError(
            f"{what} must be a local path, and this is a URL ({found[1]}://...). "
            "Use a local or mounted folder, and copy the files to or from there"
        )


def cache_folder(cache_dir: str | os.PathLike[str] | None) -> Path:
    """Return the folder for local copies of remote data."""
    default = os.environ.get("MMDATA_CACHE_DIR") or f"{os.environ.get('XDG_CACHE_HOME') or '~/.cache'}/mmdata"
    refuse_url(cache_dir or default, "cache_dir")
    return Path(cache_dir or default).expanduser().absolute()

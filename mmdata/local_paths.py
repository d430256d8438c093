"""Refusing a URL where only a local path works, since it would pass for a folder called "s3:"."""

import os
import re

from mmdata.errors import DataError

# One slash, since a Path collapses the two. One letter is a drive, and fsspec chains schemes with "::".
_URL = re.compile(r"\s*(?:\w+::)*([A-Za-z][A-Za-z0-9+.-]+):/")


def has_scheme(path: str | os.PathLike[str]) -> bool:
    return _URL.match(os.fsdecode(path)) is not None


def refuse_url(path: str | os.PathLike[str], what: str) -> None:
    """Raise DataError if `path` is a URL. `what` names the argument, as in "output_dir"."""
    if found := _URL.match(os.fsdecode(path)):
        # Only the scheme is shown: a login or a signature may be anywhere in the rest.
        raise DataError(
            f"{what} must be a local path, and this is a URL ({found[1]}://...). "
            "Use a local or mounted folder, and copy the files to or from there"
        )

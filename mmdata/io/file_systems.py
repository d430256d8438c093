"""One attempt to reach a URL through fsspec, such as s3://bucket/key."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmdata.errors import Code, DataError
from mmdata.io.retries import AbsentError, TooLargeError, TransientError
from mmdata.io.url_paths import Url, protocol_of

# A row may come from anyone. These open further URLs, write local files, or run code.
_REFUSED = re.compile(
    r".*cached?|async_?wrapper|dir|generic|reference|dask|dvc|git|jlab|jupyter|pyscript|zip|tar|libarchive"
)


@contextmanager
def opened(url: Url) -> Iterator[tuple[Any, str]]:
    """Yield the URL's file system and path. An error inside becomes one of mmdata's, without secrets."""
    import fsspec

    protocol = protocol_of(url)
    if "::" in url or _REFUSED.fullmatch(protocol):
        raise DataError(
            "chained URLs, and protocols that cache, unpack or run anything, are not supported. Only an "
            "image or a mesh may be in an archive, one level deep, as in zip://a.obj::parts.zip"
        )
    # As in `datasets`, each protocol may have a dict of its own.
    protocols, given = fsspec.available_protocols(), url.options.values
    options = {key: value for key, value in given.items() if key not in protocols} | given.get(protocol, {})
    try:
        # Not cached here, since a connection does not survive a fork. fsspec caches one for each process.
        files, path = fsspec.url_to_fs(protocol + url[len(protocol) :], **options)
        files.invalidate_cache()
        yield files, path
    except (DataError, TransientError, TooLargeError):
        raise
    except FileNotFoundError:
        raise AbsentError("there is no such file", code=Code.MISSING_FILE) from None
    except Exception as error:  # Each back end has errors of its own.
        reason = url.hide_secrets(f"{type(error).__name__}: {error}")
        if isinstance(error, ImportError):
            raise DataError(f"cannot download it: {reason}", code=Code.MISSING_EXTRA) from None
        if isinstance(error, PermissionError | NotADirectoryError):
            raise AbsentError(f"cannot download it: {reason}") from None
        # urllib3's and aiohttp's errors of the network may be ValueErrors too, but never plain ones.
        if type(error) is ValueError:
            raise DataError(f"cannot download it: {reason}") from None
        # Any other error counts as transient, so that no row is skipped for it.
        raise TransientError(reason) from None


def download(url: Url, max_bytes: float, deadline: float) -> bytes:
    with opened(url) as (files, path):
        info = files.info(path)
        if info["type"] == "directory":
            raise AbsentError("it is a folder, and only files are read by URL")
        if (size := info["size"]) is not None and size > max_bytes:
            raise TooLargeError
        if size == 0:
            return b""
        # One byte more, to notice a file that has grown since.
        data = bytes(files.cat_file(path, start=0, end=int(min(size or max_bytes, 1 << 62)) + 1))
    if len(data) > max_bytes:
        raise TooLargeError
    if size not in (None, len(data)):
        raise TransientError(f"the download has {len(data)} bytes in place of {size}")
    return data

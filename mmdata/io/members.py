"""Opening the archive that a path or a URL names. Each process lists it once."""

import io
import os
import stat
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from mmdata.errors import Code, DataError, located
from mmdata.io.archives import Archive, list_archive
from mmdata.io.compression import MAX_EXPANDED_BYTES
from mmdata.io.downloads import download
from mmdata.io.file_systems import opened
from mmdata.io.lru_cache import LRUCache
from mmdata.io.retries import MAX_BYTES, MAX_SECONDS, with_retries
from mmdata.io.url_paths import Url, is_http, is_url, local_path, protocol_of, split_member

T = TypeVar("T")

_CACHE_BYTES = 512 << 20
_LOCAL_BUFFER_BYTES = 16 << 10
_REMOTE_BUFFER_BYTES = 256 << 10


class _Cache:
    def __init__(self) -> None:
        self.clear()
        # Another thread may hold an archive's lock at the moment of a fork.
        os.register_at_fork(after_in_child=self.clear)

    def clear(self) -> None:
        self.entries = LRUCache(_CACHE_BYTES)


_cache = _Cache()


def open_member(url: Url) -> tuple[Archive, str]:
    """Return the archive of a name such as "zip://a.obj::parts.zip", and the name inside it."""
    member = split_member(url)
    assert member is not None
    place = Url(member.archive, url.options) if is_url(member.archive) else local_path(member.archive)
    return open_archive(place), member.name


def open_archive(place: Path | Url) -> Archive:
    """Open the archive's current version. Over http(s) it is downloaded whole, and else read by ranges."""
    if isinstance(place, Path):
        return _open_local(Path(os.path.expanduser(place)).absolute())  # noqa: PTH111 (Path's form may raise)
    with located(code=Code.BAD_URL):
        if is_http(place):
            return _cached(place, partial(_download_archive, place))
        if protocol_of(place) == "data":
            raise DataError("an archive in a data URL is not supported")
        info = _request(place, lambda files, path: files.info(path))
    if info["type"] == "directory":
        raise DataError("the archive is a folder")
    file = _RangeReader(partial(_read_remote, place), info["size"])
    key = place, repr(place.options.values), repr(info)
    return _cached(key, lambda: list_archive(io.BufferedReader(file, _REMOTE_BUFFER_BYTES)))


def read_and_keep(archive: Archive, name: str) -> bytes:
    """Read a member that many rows are likely to ask for."""
    return _cache.entries.get((archive, name), lambda: archive.read(name), len)


def _cached(key: Hashable, make: Callable[[], Archive]) -> Archive:
    # The limit decides how far a compressed tar is listed.
    key = key, MAX_EXPANDED_BYTES.read()
    return _cache.entries.get(
        key, make, lambda archive: _counted_size(archive.n_bytes + _REMOTE_BUFFER_BYTES)
    )


def _counted_size(n_bytes: int) -> int:
    """Cap the size that an archive counts for in the cache, or two huge ones would evict each other."""
    return min(n_bytes, _CACHE_BYTES // 6)


def _download_archive(url: Url) -> Archive:
    archive = list_archive(io.BytesIO(data := download(url)))
    archive.n_bytes += len(data)
    return archive


def _open_local(path: Path) -> Archive:
    try:
        if not stat.S_ISREG((status := path.stat()).st_mode):
            raise DataError("the archive is not a regular file")
        # `prepare` learns of its inputs by what is opened, so this is done even if the listing is cached.
        path.open("rb").close()
    except FileNotFoundError:
        raise DataError("there is no such archive", code=Code.MISSING_FILE) from None
    except DataError:
        raise
    except (OSError, ValueError) as error:
        raise DataError(f"the archive cannot be read: {getattr(error, 'strerror', error)}") from error
    file = _RangeReader(partial(_read_local, path), status.st_size)
    key = path, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    return _cached(key, lambda: list_archive(io.BufferedReader(file, _LOCAL_BUFFER_BYTES)))


def _read_local(path: Path, start: int, stop: int) -> bytes:
    with path.open("rb", buffering=0) as file:
        file.seek(start)
        return file.read(stop - start)


@located(code=Code.BAD_URL)
def _read_remote(url: Url, start: int, stop: int) -> bytes:
    MAX_BYTES.check(stop - start, "bytes to download")
    return bytes(_request(url, lambda files, path: files.cat_file(path, start=start, end=stop)))


def _request(url: Url, send: Callable[[Any, str], T]) -> T:
    """Call `send` with the URL's file system and path, with retries."""

    def attempt(deadline: float) -> T:
        with opened(url) as (files, path):
            return send(files, path)

    return with_retries(attempt, MAX_SECONDS.read())


class _RangeReader(io.RawIOBase):
    """A seekable file that holds no descriptor or connection, so that thousands can be kept."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read, self._size, self._position = read, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError("a seek leads before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        stop = min(self._position + len(buffer), self._size)
        data = self._read(self._position, stop) if stop > self._position else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

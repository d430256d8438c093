"""Data files at URLs: finding them, and keeping a local copy of each version."""

import glob
import hashlib
import math
import os
import re
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import xxhash

from mmdata.atomic import flush
from mmdata.desktop_files import is_desktop_file
from mmdata.errors import Code, DataError, located
from mmdata.io import file_systems, http_files
from mmdata.io.retries import AbsentError, TransientError, with_retries
from mmdata.io.url_paths import Url, UrlPath, is_http
from mmdata.local_paths import cache_folder

# What the back ends call a tag that changes with an object's content. A time may stay the same.
_TAGS = ("ETag", "etag", "md5Hash", "blob_id")


def names_in_folder(folder: UrlPath) -> list[str] | None:
    """List the files at any depth by their relative names, or return None if this is no folder."""

    def attempt(deadline: float) -> list[str] | None:
        with file_systems.opened(folder.url) as (files, path):
            return _names_below(files, path, math.inf) if _type_of(files, path) == "directory" else None

    with located(file=folder):
        return None if is_http(folder.url) else with_retries(attempt)


def remote_matches(pattern: UrlPath) -> list[UrlPath]:
    """Return the file of that name, or else the files that match it as a local glob would."""
    if is_http(pattern.url) or not glob.has_magic(pattern.url):
        return [pattern]
    from fsspec.utils import glob_translate

    def attempt(deadline: float) -> list[UrlPath]:
        with file_systems.opened(pattern.url) as (files, path):
            if not glob.has_magic(path) or _type_of(files, path) == "file":
                return [pattern]
            parts = path.split("/")
            first = next(at for at, part in enumerate(parts) if glob.has_magic(part))
            root, wanted = "/".join(parts[:first]), parts[first:]
            matches = re.compile(glob_translate("/".join(wanted))).match
            is_folder = _type_of(files, root) == "directory"
            names = (
                _names_below(files, root, math.inf if "**" in wanted else len(wanted)) if is_folder else []
            )
        folder = UrlPath(Url(pattern.url.rsplit("/", len(wanted))[0], pattern.url.options))
        return [
            folder / name for name in sorted(names) if matches(name) and _is_shown(name.split("/"), wanted)
        ]

    with located(file=pattern):
        if found := with_retries(attempt):
            return found
        raise DataError(Code.MISSING_SOURCE.cause, code=Code.MISSING_SOURCE)


# fsspec's isdir, isfile, glob and walk take a network fault for an absence, and would lose rows silently.
def _type_of(files: Any, path: str) -> str | None:
    try:
        return str(files.info(path)["type"])
    except FileNotFoundError:
        return None


def _names_below(files: Any, folder: str, depth: float) -> list[str]:
    start = folder.rstrip("/") + "/"
    if files.async_impl and math.isinf(depth):  # An object store lists all depths at once, without a walk.
        return [path.removeprefix(start) for path in files.find(folder)]
    names = []
    for entry in files.ls(folder, detail=True):
        if entry["name"].rstrip("/") + "/" == start:
            continue
        name = entry["name"].rstrip("/").rpartition("/")[2]
        if entry["type"] != "directory":
            names.append(name)
        elif depth > 1:
            names += [f"{name}/{below}" for below in _names_below(files, start + name, depth - 1)]
    return names


def _is_shown(names: list[str], patterns: list[str]) -> bool:
    """Whether the path has no hidden part, other than one that the pattern asks for."""
    asked = [each for each in patterns if each.startswith(".")]
    hidden = [name for name in names if name.startswith(".")]
    is_asked_for = all(any(fnmatchcase(name, each) for each in asked) for name in hidden)
    return is_asked_for and bool(names[-1]) and not is_desktop_file(names[-1])


def local_copy(file: UrlPath, cache_dir: str | os.PathLike[str] | None) -> Path:
    """Return a copy of the file as it is now. Older copies stay, since a running job may read them."""
    cache = cache_folder(cache_dir) / "rows"
    with located(file=file):
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".draft-", dir=cache) as scratch:
                return with_retries(lambda deadline: _copy(file, Path(scratch, "file"), cache, deadline))
        except AbsentError as error:
            code = Code.MISSING_SOURCE if error.code == Code.MISSING_FILE else None
            raise DataError(error.reason, code=code) from None
        except OSError as error:
            raise DataError(f"cannot copy it to {str(cache)!r}: {error.strerror}. Set cache_dir") from None


def _copy(file: UrlPath, draft: Path, cache: Path, deadline: float) -> Path:
    version = None
    if is_http(file.url):
        draft.write_bytes(http_files.download(file.url, math.inf, deadline))
    else:
        with file_systems.opened(file.url) as (files, path):
            info = files.info(path)
            if info["type"] == "directory":
                raise DataError("it is a folder: name it as the source, or name the files in it")
            if (version := _version(file, info)) and (copy := _place(file, cache, version)).is_file():
                return copy
            files.get_file(path, str(draft))
            files.invalidate_cache()
            if _version(file, files.info(path)) != version or info["size"] not in (
                None,
                draft.stat().st_size,
            ):
                raise TransientError("the file changed, or was cut, while it was downloaded")
    if version is None:
        with draft.open("rb") as stream:
            version = hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()
    if not (copy := _place(file, cache, version)).is_file():
        flush(draft)
        copy.parent.mkdir(exist_ok=True)
        draft.replace(copy)
    return copy


def _place(file: UrlPath, cache: Path, version: str) -> Path:
    # The end of the name tells the format. A key may be longer than a file's name can be.
    return cache / version / f"copy-{file.name[-50:]}"


def _version(file: UrlPath, info: dict[str, Any]) -> str | None:
    tag = next((info[key] for key in _TAGS if info.get(key)), None)
    return tag and xxhash.xxh3_128_hexdigest(ascii([str(file), info["size"], str(tag).strip('"')]).encode())

"""A store's folder in object storage, or anywhere else that an fsspec URL names."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import fsspec

from mmdata.errors import Code, DataError, StoreError
from mmdata.io.url_paths import StorageOptions, Url, local_path, url_name
from mmdata.local_paths import has_scheme


@dataclass(frozen=True, repr=False)
class Bucket:
    """The objects below a URL. Methods take names relative to it, and raise StoreError for any fault.

    Only `read` tells an absent object apart. `str` gives the URL without its login and query.
    """

    url: str
    options: Mapping[str, Any] = field(default_factory=dict)
    prefix: str = ""

    def __truediv__(self, name: str) -> "Bucket":
        return replace(self, prefix=f"{self.prefix}/{name}")

    def __repr__(self) -> str:
        return url_name(self.url).rstrip("/") + self.prefix

    def sizes(self, folder: str = "") -> dict[str, int]:
        """List the objects at any depth below `folder`, by their names relative to it."""
        with self._opened(folder) as (files, path):
            files.invalidate_cache()
            found = files.find(path, detail=True)
        below = {name.removeprefix(path): info for name, info in found.items()}
        # Consoles make an empty object that ends with a slash to stand for a folder.
        return {name[1:]: info["size"] for name, info in below.items() if name[:1] == "/" != name[-1:]}

    def read(self, name: str, n_bytes: int | None = None) -> bytes | None:
        """Return the object's bytes, or only its first ones, or None if it is absent."""
        with self._opened(name) as (files, path):
            try:
                return bytes(files.cat_file(path, end=n_bytes))
            except FileNotFoundError:
                return None

    def read_all(self, names: Sequence[str]) -> list[bytes]:
        """Read several objects, at the same time where the back end can."""
        with self._opened("") as (files, path):
            paths, whole = [f"{path}/{name}" for name in names], [None] * len(names)
            results = files.cat_ranges(paths, whole, whole)
            for error in (each for each in results if isinstance(each, Exception)):
                raise error
            return list(results)

    def modified(self, name: str) -> datetime:
        with self._opened(name) as (files, path):
            time: datetime = files.modified(path)
            return time

    def write(self, name: str, data: bytes) -> None:
        with self._opened(name) as (files, path):
            files.makedirs(path.rpartition("/")[0], exist_ok=True)
            files.pipe_file(path, data)

    def delete(self, name: str) -> None:
        with self._opened(name) as (files, path):
            files.rm_file(path)

    @contextmanager
    def _opened(self, name: str) -> Iterator[tuple[Any, str]]:
        # Asked for each time, since a connection does not survive a fork. fsspec keeps one for each process.
        try:
            files, root = fsspec.url_to_fs(self.url, **self.options)
            yield files, f"{root.rstrip('/')}{self.prefix}/{name}".rstrip("/")
        except Exception as error:  # Each back end has errors of its own.
            reason = Url(self.url, StorageOptions(self.options)).hide_secrets(
                f"{type(error).__name__}: {error}"
            )
            raise StoreError(
                f"cannot use the storage ({reason})",
                file=f"{self}/{name}".rstrip("/"),
                code=Code.NETWORK_FAULT,
            ) from None


def locate(path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> Path | Bucket:
    """Return the absolute folder, or the bucket, that a store's path names."""
    if isinstance(path, str) and path.startswith("file://"):
        path = local_path(path)
    if not has_scheme(path):
        return Path(path).expanduser().absolute()
    if not isinstance(path, str) or "://" not in path:
        raise DataError("give the store's URL as a text with two slashes, since a Path drops one of them")
    return Bucket(path.strip(), dict(storage_options or {}))

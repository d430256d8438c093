"""A reader's input: the file, the files beside it, the user's options, and a list for warnings."""

import io
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import IO

from mmdata.errors import Code, DataError
from mmdata.io.compression import decompressed, read_limited, without_compression
from mmdata.io.lookups import find_in_any_case
from mmdata.io.meshes.options import ReadOptions

Warn = Callable[[str], None]

NO_READ_OPTIONS = ReadOptions()


class MeshFileWarning(UserWarning):
    """A mesh file was read, but a part of it was left out or is in doubt."""


class UnsupportedFormatError(DataError):
    """The file is of a known mesh format that has no reader."""


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="mmdata-") as folder:
        yield Path(folder)


class Source:
    """A file in memory, with nothing beside it. Subclasses are files in other places.

    Attributes:
        name: The file's name, without its folder and the suffix of its compression. It may be empty.
        losses: The warnings so far.
    """

    def __init__(
        self,
        stored: bytes,
        name: str = "",
        options: ReadOptions = NO_READ_OPTIONS,
        losses: list[str] | None = None,
    ) -> None:
        self._stored = stored
        self.name = without_compression(name)
        self.options = options
        self.losses = [] if losses is None else losses

    def warn(self, *losses: str) -> None:
        """Note what was left out. The user is told once the whole file has been read."""
        for loss in losses:
            if loss not in self.losses:
                self.losses.append(loss)

    @cached_property
    def data(self) -> bytes:
        """The whole content, decompressed."""
        with self._open_stored() as file:
            return file.read() if (stream := decompressed(file)) is file else read_limited(stream)

    def open(self) -> IO[bytes]:
        """Open the content as a seekable file, to be closed. Only a compressed one is read whole."""
        return io.BytesIO(self.data) if self._is_compressed else self._open_stored()

    @contextmanager
    def on_disk(self, *, alone: bool = False) -> Iterator[Path]:
        """Give a real path of the content, with the files and folders that are beside it.

        For a format that names no other file, pass `alone`, which spares unpacking them from an archive.
        """
        with scratch_folder() as folder:
            (path := Path(folder, self.name or "mesh")).write_bytes(self.data)
            yield path

    def read_beside(self, name: str) -> bytes | None:
        """Read a file that this one names, or return None.

        A URL or an absolute path is looked for by its file name alone, beside this file.
        """
        named = PureWindowsPath(name.strip().strip('"'))
        places = [named.name] if named.anchor or "://" in name else [named.as_posix(), named.name]
        found = (self._read_at(place) for place in dict.fromkeys(places) if named.name)
        return next((data for data in found if data is not None), None)

    @cached_property
    def _is_compressed(self) -> bool:
        with self._open_stored() as file:
            return decompressed(file) is not file

    def _open_stored(self) -> IO[bytes]:
        return io.BytesIO(self._stored)

    def _read_at(self, place: str) -> bytes | None:
        return None


class FileSource(Source):
    """A local file."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(b"", path.name, options)
        self._path = path

    @contextmanager
    def on_disk(self, *, alone: bool = False) -> Iterator[Path]:
        if not self._is_compressed:
            yield self._path
            return
        with super().on_disk() as path:
            for other in () if alone else self._path.absolute().parent.iterdir():
                if other.name != path.name:
                    path.with_name(other.name).symlink_to(other)
            yield path

    def _open_stored(self) -> IO[bytes]:
        try:
            # A pipe or a device may never end.
            if stat.S_ISREG(self._path.stat().st_mode):
                return self._path.open("rb")
        except FileNotFoundError:
            raise DataError("no such file", code=Code.MISSING_FILE) from None
        except (OSError, ValueError) as error:
            raise DataError(f"cannot be read: {getattr(error, 'strerror', error)}") from error
        raise DataError("is not a regular file")

    def _read_at(self, place: str) -> bytes | None:
        try:
            found = find_in_any_case(self._path.parent / place)
            return found.read_bytes() if found else None
        except (OSError, ValueError):
            return None

"""Finding the file or the folder that is meant by a path, a URL or an open file."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from mmdata.errors import DataError, as_data_error
from mmdata.io.archives import Archive, is_archive_name
from mmdata.io.compression import read_limited
from mmdata.io.members import open_archive, open_member
from mmdata.io.meshes.formats import FORMATS, extension_of
from mmdata.io.meshes.locating.member_source import MemberSource
from mmdata.io.meshes.locating.url_source import UrlSource
from mmdata.io.meshes.options import ReadOptions, split_options, split_url_options
from mmdata.io.meshes.source import FileSource, Source, scratch_folder
from mmdata.io.url_paths import Url, UrlPath, is_http, local_path, protocol_of, split_member
from mmdata.io.urls import url_exists
from mmdata.memmap.layout import META_FILE
from mmdata.reprs import listed

_NAMES_SHOWN = 10
_FOLDER_MARKS = (META_FILE, "zarr.json", ".zgroup", "constant/polyMesh/boundary", "system/controlDict")


@dataclass(frozen=True)
class Folder:
    """A folder that may hold one mesh. With an `archive`, the path is inside that."""

    path: Path
    options: ReadOptions
    archive: Archive | None = None

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        if self.archive is None:
            yield self.path
            return
        with scratch_folder() as top:
            self.archive.unpack(self.archive.files_below(str(self.path)), top)
            yield top / self.path


def find_source(source: object, options: ReadOptions, file_type: str | None) -> Source | Folder:
    """Return the file or folder to read, with any options that follow its name."""
    if isinstance(source, bytes | bytearray | memoryview):
        return Source(bytes(source), "", options)
    if isinstance(source, Url):
        return _at_url(source, options, file_type)
    if isinstance(source, str | os.PathLike):
        return _at_path(local_path(source), options, file_type)
    if hasattr(source, "read"):
        return _in_open_file(source, options, file_type)  # type: ignore[arg-type]
    raise DataError(f"expected a path, a URL, bytes or an open file, not {source!r:.80}")


def _at_path(path: Path, options: ReadOptions, file_type: str | None) -> Source | Folder:
    if not os.path.lexists(path):
        plain, text = split_options(str(path))
        path, options = Path(plain), options.with_text(text)
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
        return Folder(path, options)
    if _is_bare_archive(path.name, file_type):
        return _in_archive(open_archive(path), "", options)
    return FileSource(path, options)


def _at_url(url: Url, options: ReadOptions, file_type: str | None) -> Source | Folder:
    if protocol_of(url) == "data":
        return UrlSource(url, options)
    plain, text = split_url_options(url)
    member = split_member(url)
    # Options that follow a member's name are split off later, when the archive can say if it has that name.
    if member and not split_options(member.archive)[1]:
        text = ""
    if text and not _exists(Url(member.archive, url.options) if member else url):
        url, options = Url(plain, url.options), options.with_text(text)
    if member:
        return _in_archive(*open_member(url), options)
    if _is_bare_archive(UrlPath(url).name, file_type):
        return _in_archive(open_archive(url), "", options)
    return UrlSource(url, options)


def _exists(place: Url) -> bool:
    """Whether a file has this whole name, with its "#". An http server is never sent that part."""
    if "://" not in place or protocol_of(place) == "file":
        return os.path.lexists(local_path(place))
    return not is_http(place) and url_exists(place)


def _is_bare_archive(name: str, file_type: str | None) -> bool:
    # NPZ and 3MF files are zips too, and a user who names the format may have one under such a name.
    return is_archive_name(name) and file_type is None


def _in_archive(archive: Archive, name: str, options: ReadOptions) -> Source | Folder:
    plain, text = split_options(name)
    if text and name not in archive:
        name, options = plain, options.with_text(text)
    if archive.is_file(name) or (name and name not in archive):
        return MemberSource(archive, name, options)
    files = archive.files_below(name)
    meshes = [each for each in files if extension_of(each) in FORMATS]
    if len(meshes) == 1:
        return MemberSource(archive, meshes[0], options)
    if not meshes and (saved := _saved_folder(files)) is not None:
        return Folder(Path(saved), options, archive)
    shown = listed(map(repr, meshes or files), _NAMES_SHOWN)
    if not meshes:
        raise DataError(f"holds no mesh file. Its files are: {shown or 'none'}")
    raise DataError(f"holds {len(meshes)} meshes. Name one, as in zip://MEMBER::ARCHIVE: {shown}")


def _saved_folder(files: list[str]) -> str | None:
    """Return the folder that holds all the files, if they are those of a saved mesh."""
    folder = posixpath.commonpath([posixpath.dirname(name) for name in files]) if files else ""
    return folder if any(posixpath.join(folder, mark) in files for mark in _FOLDER_MARKS) else None


def _in_open_file(file: IO[bytes], options: ReadOptions, file_type: str | None) -> Source | Folder:
    name = getattr(file, "name", None) or getattr(file, "path", None)
    name = os.fspath(name) if isinstance(name, str | os.PathLike) else ""
    # By its path, a file on disk has its materials and the like beside it.
    with suppress(AttributeError, OSError, ValueError):
        if file.tell() == 0 and os.path.samestat(os.fstat(file.fileno()), Path(name).stat()):
            return _at_path(Path(name), options, file_type)
    with as_data_error("cannot be read: {error}"):  # The file may be of any library.
        if isinstance(file.read(0), str):
            raise DataError("is open as text: open it with 'rb'")
        return Source(read_limited(file), Path(name).name, options)

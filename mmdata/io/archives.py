"""A zip or a tar, listed once, whose members are read one at a time from any thread."""

import io
import os
import posixpath
import re
import shutil
import tarfile
import threading
import unicodedata
import zipfile
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO

from mmdata.desktop_files import is_desktop_file
from mmdata.errors import Code, DataError, as_data_error, suggest
from mmdata.io.compression import (
    MAX_EXPANDED_BYTES,
    check_expanded,
    decompressed,
    read_limited,
    without_compression,
)

_SUFFIX = re.compile(r"(?i)\.(?:zip|tar|tgz|tbz2?|txz|tzst)\Z")
_UTF8_FLAG = 0x800
# A compressed tar can only be read from its start, so a small one is kept expanded.
_MAX_KEPT_BYTES = 64 << 20
_BYTES_PER_ENTRY = 600
_MAX_LINKS = 40
# For any error, since zipfile, tarfile and each decompressor have their own.
_DAMAGED = "the archive is damaged or cannot be read: {error}"


def is_archive_name(name: str) -> bool:
    return _SUFFIX.search(without_compression(name)) is not None


def archive_protocol(name: str) -> str:
    """Return the protocol that names this archive's members, as in "zip://a.obj::parts.zip"."""
    return "zip" if name.lower().endswith(".zip") else "tar"


def member_key(name: str) -> str:
    """Normalize a member's name. Windows, macOS and `tar -cf a.tar .` each spell it differently."""
    # As when it is unpacked, no name leads above the top.
    return unicodedata.normalize("NFC", posixpath.normpath("/" + name.replace("\\", "/")).lstrip("/"))


class Archive(ABC):
    """Names are relative to the top of the archive, which is the folder "".

    Attributes:
        n_bytes: About how much memory it holds.
    """

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self._sizes = sizes
        self.n_bytes = _BYTES_PER_ENTRY * len(sizes)

    @abstractmethod
    def _open(self, key: str) -> AbstractContextManager[IO[bytes]]: ...

    def __contains__(self, name: str) -> bool:
        return self.is_file(name) or bool(self._range_below(name))

    def is_file(self, name: str) -> bool:
        return member_key(name) in self._sizes

    def files_below(self, folder: str) -> list[str]:
        """List the files at any depth, without those that a file manager has left."""
        names = (self._sorted[at] for at in self._range_below(folder))
        return [name for name in names if not is_desktop_file(posixpath.basename(name))]

    def find_in_any_case(self, name: str) -> str | None:
        return name if self.is_file(name) else self._by_casefold.get(member_key(name).casefold())

    def read(self, name: str) -> bytes:
        check_expanded(size := self._sizes[key := self._existing_key(name)])
        with as_data_error(_DAMAGED), self._open(key) as member:
            return member.read(size)

    def unpack(self, keys: Collection[str], target: Path) -> None:
        """Write members as plain files at their paths below `target`, unless they are there already."""
        what = "bytes in the archive's members that have to be unpacked together"
        MAX_EXPANDED_BYTES.check(sum(self._sizes[key] for key in keys), what)
        keys = [key for key in keys if not os.path.isfile(target / key)]  # noqa: PTH113 (Path may raise)
        # In the archive's order, which a compressed tar needs to be read only once.
        for key in sorted(keys, key=self._offset):
            with as_data_error(_DAMAGED), self._open(key) as member:
                (target / key).parent.mkdir(parents=True, exist_ok=True)
                with (target / key).open("wb") as file:
                    shutil.copyfileobj(member, file)

    def _offset(self, key: str) -> int:
        return 0

    def _existing_key(self, name: str) -> str:
        if (key := member_key(name)) in self._sizes:
            return key
        if self._range_below(key):
            raise DataError("is a folder of the archive, and not a file")
        # The usual slip is to leave out the archive's top folder.
        alike = self._by_file_name.get(posixpath.basename(key).casefold())
        hint = f"Did you mean {alike!r}?" if alike else suggest(key, self._sorted[:31])
        raise DataError(f"the archive has no member {key!r}. {hint}", code=Code.MISSING_FILE)

    def _range_below(self, folder: str) -> range:
        if not (key := member_key(folder)):
            return range(len(self._sizes))
        # "0" is the character after "/".
        return range(bisect_left(self._sorted, f"{key}/"), bisect_left(self._sorted, f"{key}0"))

    @cached_property
    def _sorted(self) -> list[str]:
        return sorted(self._sizes)

    @cached_property
    def _by_casefold(self) -> dict[str, str]:
        return {key.casefold(): key for key in reversed(self._sorted)}

    @cached_property
    def _by_file_name(self) -> dict[str, str]:
        return {posixpath.basename(key).casefold(): key for key in reversed(self._sorted)}


def list_archive(file: IO[bytes]) -> Archive:
    """List a zip or a tar, whichever its content is. The archive keeps the file."""
    with as_data_error(_DAMAGED):
        is_zip = file.read(4) in (b"PK\3\4", b"PK\5\6")
        file.seek(0)
        return _Zip(file) if is_zip else _Tar(file)


class _Zip(Archive):
    def __init__(self, file: IO[bytes]) -> None:
        self._zip = zipfile.ZipFile(file)
        files = (each for each in self._zip.infolist() if not each.filename.endswith(("/", "\\")))
        self._members = {member_key(_zip_name(each)): each for each in files}
        super().__init__({key: each.file_size for key, each in self._members.items()})

    def _open(self, key: str) -> IO[bytes]:
        if self._members[key].flag_bits & 1:
            raise DataError("is encrypted: unpack the archive first")
        return self._zip.open(self._members[key])


def _zip_name(member: zipfile.ZipInfo) -> str:
    # macOS and Info-ZIP write UTF-8 without the flag that says so.
    if not member.flag_bits & _UTF8_FLAG and not member.filename.isascii():
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


class _Tar(Archive):
    def __init__(self, file: IO[bytes]) -> None:
        stream = decompressed(file)
        is_compressed = stream is not file
        self._lock = threading.Lock()
        self._tar = _opened_tar(stream)
        self._too_large: tarfile.TarInfo | None = None
        entries = {}
        for each in self._tar:
            entries[member_key(each.name)] = each
            if is_compressed and each.size > MAX_EXPANDED_BYTES.read():
                # To list what follows, it would have to be expanded.
                self._too_large = each
                break
        found = {key: _link_target(each, entries) for key, each in entries.items()}
        self._members = {key: each for key, each in found.items() if each is not None}
        super().__init__({key: each.size for key, each in self._members.items()})
        if is_compressed and self._too_large is None:
            read_limited(stream)  # The checksum is at the end.
            if stream.tell() <= _MAX_KEPT_BYTES:
                stream.seek(0)
                self._tar = _opened_tar(io.BytesIO(content := stream.read()))
                self.n_bytes += len(content)

    @contextmanager
    def _open(self, key: str) -> Iterator[IO[bytes]]:
        with self._lock:
            member = self._tar.extractfile(self._members[key])
            assert member is not None
            yield member

    def _offset(self, key: str) -> int:
        return self._members[key].offset

    def _range_below(self, folder: str) -> range:
        # This is asked of every name that is not a listed file, which may be in the part left unlisted.
        if self._too_large is not None:
            what = f"bytes in the archive's member {self._too_large.name!r}, which ends its listing"
            MAX_EXPANDED_BYTES.check(self._too_large.size, what)
        return super()._range_below(folder)


def _opened_tar(stream: IO[bytes]) -> tarfile.TarFile:
    try:
        return tarfile.TarFile(fileobj=stream)
    except tarfile.ReadError:
        raise DataError("the archive is neither a zip nor a tar") from None


def _link_target(entry: tarfile.TarInfo, entries: Mapping[str, tarfile.TarInfo]) -> tarfile.TarInfo | None:
    """Follow links inside the archive to a plain file, or return None."""
    for _ in range(_MAX_LINKS):
        if not (entry.issym() or entry.islnk()):
            return entry if entry.isfile() else None
        folder = posixpath.dirname(entry.name) if entry.issym() else ""
        if (key := member_key(posixpath.join(folder, entry.linkname))) not in entries:
            break
        entry = entries[key]
    return None

"""Compressed files, and the limit on what they may expand to."""

import bz2
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from mmdata.errors import DataError
from mmdata.limits import Limit

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_EXPANDED_BYTES = Limit("MMDATA_MAX_EXPANDED_BYTES", 1 << 30)

_SUFFIX = re.compile(r"(?i)\.(?:gz|bz2|xz|zst)\Z")
_OPENERS: dict[str, tuple[bytes, Callable[[IO[bytes]], Any]]] = {
    "gzip": (rb"\x1f\x8b\x08", gzip.open),
    "bzip2": (rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)", bz2.open),
    "xz": (rb"\xfd7zXZ\x00", lzma.open),
    # pzstd starts with a frame that readers skip.
    "Zstandard": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", zstd.open),
}
_MAGIC_BYTES = 10
_CHUNK = 1 << 20
_UNCOUNTED_BYTES = 64 << 20
# Measured coordinates compress less than this, so a file of them is read however large it is.
_USUAL_RATIO = 20


def without_compression(name: str) -> str:
    """Return the name without a final .gz, .bz2, .xz or .zst."""
    return _SUFFIX.sub("", name)


def compression_of(start: bytes) -> str | None:
    """Return the name of the compression whose magic number these bytes start with, or None."""
    return next((name for name, (magic, _) in _OPENERS.items() if re.match(magic, start)), None)


def decompressed(file: IO[bytes]) -> IO[bytes]:
    """Return a stream of a seekable file's content: the file itself, unless it is compressed.

    Damage raises a DataError as it is read. The caller still has to close `file`.
    """
    start = file.read(_MAGIC_BYTES)
    file.seek(-len(start), io.SEEK_CUR)
    if (name := compression_of(start)) is None:
        return file
    return io.BufferedReader(_Decompressing(_OPENERS[name][1](file), name), 1 << 16)


def read_limited(stream: IO[bytes]) -> bytes:
    """Read the rest of a stream, unless that is more than `MAX_EXPANDED_BYTES`."""
    kept = io.BytesIO()
    for chunk in (chunks := limited_chunks(stream)):
        kept.write(chunk)
        if kept.tell() > _UNCOUNTED_BYTES and stream.seekable():
            # The rest is measured first, so that a refusal takes no memory.
            position = stream.tell()
            n_left = sum(map(len, chunks))
            stream.seek(position)
            kept.writelines(stream.read(_CHUNK) for _ in range(0, n_left, _CHUNK))
    return kept.getvalue()


def limited_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the rest of a stream in pieces, and refuse to go past `MAX_EXPANDED_BYTES`."""
    n_bytes = 0
    while chunk := stream.read(_CHUNK):
        check_expanded(n_bytes := n_bytes + len(chunk))
        yield chunk


def check_expanded(n_bytes: int) -> None:
    MAX_EXPANDED_BYTES.check(n_bytes, "bytes in it once it is expanded")


def check_compression_ratio(n_bytes: int, file_size: int) -> None:
    """Apply `MAX_EXPANDED_BYTES` only to a file that expands more than real data does."""
    if n_bytes > _USUAL_RATIO * file_size:
        check_expanded(n_bytes)


class _Decompressing(io.RawIOBase):
    """A decompressor whose errors are DataErrors."""

    def __init__(self, stream: io.BufferedIOBase, compression: str) -> None:
        self._stream, self._compression = stream, compression

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with self._reporting_damage():
            return self._stream.readinto(buffer)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with self._reporting_damage():
            return self._stream.seek(offset, whence)

    def tell(self) -> int:
        return self._stream.tell()

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
            raise DataError(
                f"is damaged or cut off, and cannot be read as {self._compression}: {error}"
            ) from None

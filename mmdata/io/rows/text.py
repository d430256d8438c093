"""Text files in the encodings that editors and spreadsheets write."""

import codecs
import gzip
import re
import zlib
from pathlib import Path

from mmdata.errors import Code, DataError

# UTF-32 comes first because its little-endian mark starts with that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def read_text(file: Path, encoding: str | None = None) -> str:
    data = file.read_bytes()
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.decompress(data)
        except (OSError, EOFError, zlib.error) as error:
            raise DataError(f"the gzip file is damaged: {error}", file=file) from None
    encoding = encoding or _guess_encoding(data)
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise DataError(f"there is no encoding {encoding!r}", file=file) from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        reason = f"line {line} is not valid {encoding}: save the file as UTF-8, or pass encoding="
        raise DataError(reason, file=file, code=Code.BAD_ENCODING) from None


def _guess_encoding(data: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return encoding
    if b"\0" in data[:2]:
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        data.decode("utf-8")
    except UnicodeDecodeError:
        # Damaged UTF-8 and other alphabets decode as Windows-1252 too, into nonsense. Western text has no
        # valid UTF-8 sequences and no long runs of accented letters.
        if data.decode("utf-8", "ignore").isascii() and not re.search(rb"[\x80-\xff]{4}", data):
            return "windows-1252"
    return "utf-8"

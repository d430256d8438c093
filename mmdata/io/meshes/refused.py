"""Formats that mmdata does not read. Each is named, with what to export in its place."""

import math
import re
import struct
from collections.abc import Callable
from typing import NamedTuple, NoReturn, TypeVar

from mmdata.io.meshes.source import Source, UnsupportedFormatError

T = TypeVar("T")

_MAX_BLOCKS = 100_000


class RefusedFormat(NamedTuple):
    what: str
    instead: str
    recognises: Callable[[bytes], bool]

    def read(self, source: Source) -> NoReturn:
        raise UnsupportedFormatError(
            f"is {self.what}, which mmdata does not read; export it as {self.instead}"
        )

    def guard(self, read: Callable[[Source], T]) -> Callable[[Source], T]:
        """Wrap the reader of another format with the same extension, so that it refuses this one."""
        return lambda source: self.read(source) if self.recognises(source.data) else read(source)


def _starts_with(pattern: bytes) -> Callable[[bytes], bool]:
    return lambda data: re.match(pattern, data[:1024], re.DOTALL) is not None


def _is_plot3d(data: bytes) -> bool:
    """PLOT3D has no mark. A binary file starts with small counts, and a text file's counts fit its length."""
    if len(data) > 16 and data[:8].count(0) > 3 and not data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return any(all(0 < n < _MAX_BLOCKS for n in struct.unpack_from(f"{end}2i", data)) for end in "<>")
    if not re.match(rb"\s*[1-9]\d{0,5}[\s,]+[1-9]\d{0,5}\s|\s*[1-9]\d{0,5},\s*[1-9]\d{0,5},", data):
        return False
    words = data.replace(b",", b" ").split()
    n_counts = next((index for index, word in enumerate(words) if not word.isdigit()), 0)
    counts = [int(word[:9]) for word in words[: min(n_counts, _MAX_BLOCKS)]]
    for first, n_blocks in ((0, 1), (1, counts[0])) if counts else ():
        for n_axes in (2, 3):
            sizes = counts[first : (end := first + n_blocks * n_axes)]
            n_points = sum(math.prod(sizes[i : i + n_axes]) for i in range(0, len(sizes), n_axes))
            # A fourth number marks the points that are blanked.
            if (
                end <= len(counts)
                and n_points > 3
                and len(words) - end in (n_axes * n_points, (n_axes + 1) * n_points)
            ):
                return True
    return False


FBX = RefusedFormat("an FBX file", "GLB or OBJ", _starts_with(rb"Kaydara FBX|\s*; FBX"))
USD = RefusedFormat("a USD file", "GLB or OBJ", _starts_with(rb"PXR-USDC|#usda |PK\x03\x04.{26}[^\0]*?\.usd"))
FLUENT = RefusedFormat(
    "a Fluent mesh or legacy case",
    "a .cas.h5 case, CGNS or EnSight Gold",
    _starts_with(rb'\s*\((?:[01]\s+["\w]|2\s+[23]\s*\)|(?:4|10)\s+\()'),
)
PLOT3D = RefusedFormat("a PLOT3D file", "CGNS, or from ParaView as .vtm", _is_plot3d)

"""The header of a PLY file."""

import re
from dataclasses import dataclass, field

from mmdata.errors import DataError
from mmdata.io.meshes.parsing.text import decode

INDEX_LISTS = ("vertex_indices", "vertex_index")

_BYTE_ORDERS = {"ascii": None, "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPE_NAMES = {
    "i1": "char int8",
    "u1": "uchar uint8",
    "i2": "short int16",
    "u2": "ushort uint16",
    "i4": "int int32",
    "u4": "uint uint32",
    "i8": "int64",
    "u8": "uint64",
    "f2": "half float16",
    "f4": "float float32",
    "f8": "double float64",
}
_TYPES = {name: code for code, names in _TYPE_NAMES.items() for name in names.split()}
_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*ply[ \t]*(\r\n|\r|\n)", re.IGNORECASE)
_END = re.compile(rb"[\r\n][ \t]*end_header[ \t]*", re.IGNORECASE)


@dataclass
class Property:
    """An element's property. Types are NumPy codes without a byte order; only a list has a `count_type`."""

    name: str
    type: str
    count_type: str | None = None

    @property
    def holds_indices(self) -> bool:
        return self.name.lower() in INDEX_LISTS and self.type[0] in "iu"


@dataclass
class Element:
    name: str
    count: int
    properties: list[Property] = field(default_factory=list)


@dataclass
class Header:
    """A parsed header. `byte_order` is None for a text body."""

    byte_order: str | None = None
    elements: list[Element] = field(default_factory=list)
    textures: list[str] = field(default_factory=list)
    n_lines: int = 0


def split_header(data: bytes) -> tuple[Header, memoryview]:
    """Parse the header, and return it with the body that follows it."""
    if not (start := _START.match(data)):
        data = decode(data).encode()
        if not (start := _START.match(data)):
            raise DataError("is not a PLY file: its first line is not 'ply'")
    if not (end := _END.search(data)):
        raise DataError("the PLY header has no 'end_header'; the file may be cut off")
    # A binary body may begin with a line feed's byte, which a header with bare returns must not swallow.
    two_bytes = data.startswith(b"\r\n", end.end()) and start[1] != b"\r"
    return _parse(decode(data[: end.start()] + b"\n")), memoryview(data)[end.end() + 1 + two_bytes :]


def _parse(text: str) -> Header:
    lines = text.split("\n")
    header, has_format = Header(n_lines=len(lines)), False
    for number, line in enumerate(lines, 1):
        words = line.split()
        match [word.lower() for word in words]:
            case ["format", name, *_] if name in _BYTE_ORDERS:
                header.byte_order, has_format = _BYTE_ORDERS[name], True
            case ["element", name, count] if re.fullmatch("[0-9]{1,18}", count):
                header.elements.append(Element(name, int(count)))
            case ["property", kind, _] if header.elements and kind in _TYPES:
                header.elements[-1].properties.append(Property(words[2], _TYPES[kind]))
            case ["property", "list", count, kind, _] if header.elements and {count, kind} <= _TYPES.keys():
                header.elements[-1].properties.append(Property(words[4], _TYPES[kind], _TYPES[count]))
            case ["comment", "texturefile", _, *_]:
                header.textures.append(line.split(None, 2)[2].strip())
            case ["format" | "element" | "property", *_]:
                raise DataError(f"line {number}: cannot understand {line.strip()[:60]!r}")
    if not has_format:
        raise DataError("the PLY header has no 'format' line")
    _refuse_repeats([element.name for element in header.elements], "element")
    for element in header.elements:
        _refuse_repeats([prop.name for prop in element.properties], f"{element.name} property")
    return header


def _refuse_repeats(names: list[str], what: str) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise DataError(f"the PLY header declares the {what} {name!r} twice")
        seen.add(name)

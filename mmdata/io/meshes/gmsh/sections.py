"""The sections of a Gmsh file, and the tags that number its nodes and elements.

meshio discards the tags. It then gives field values to the wrong nodes when the two are in different orders,
and takes the last node in place of one that does not exist. It also fails where only some entities are in a
physical group.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mmdata.errors import DataError
from mmdata.io.meshes.parsing.text import Lines, decode, parse_numbers, whole_numbers
from mmdata.mesh.splitting.ragged import Array

_OPENING = re.compile(rb"\s*+\$(\w{1,99})[ \t]*\r?\n")


@dataclass
class Section:
    name: str
    body: bytes
    first_line: int

    def __bytes__(self) -> bytes:
        return b"$%b\n%b\n$End%b\n" % (self.name.encode(), self.body, self.name.encode())


def split_sections(data: bytes) -> Iterator[Section]:
    position, line = 0, 1
    while opening := _OPENING.match(data, position):
        name, closing = opening[1].decode(), b"$End" + opening[1]
        if (end := data.find(closing, opening.end())) < 0:
            raise DataError(f"${name} has no $End{name}; the file may be cut off")
        line += opening[0].count(b"\n")
        body = data[opening.end() : end]
        yield Section(name, body.removesuffix(b"\n"), line)
        position, line = end + len(closing), line + body.count(b"\n")
    if rest := data[position:].strip():
        raise DataError(f"expected a section such as $Nodes, found {rest[:20]!r}; the file may be cut off")


class Scanner:
    """Reads a section's numbers in order. Types are NumPy's, and matter only in a binary file."""

    def __init__(self, section: Section, is_binary: bool) -> None:
        self._name, self._is_binary, self._position, self._data = section.name, is_binary, 0, section.body
        if not is_binary:
            self.lines = Lines(decode(section.body), section.first_line)
            self._data = parse_numbers(self.lines.words, self.lines.line_of_word).tobytes()

    def rows(self, count: int, *columns: tuple[str, int]) -> list[Array]:
        """Read the next `count` records, as a table for each (type, width)."""
        types = [np.dtype(code if self._is_binary else "f8") for code, _ in columns]
        sizes = [dtype.itemsize * width for dtype, (_, width) in zip(types, columns, strict=True)]
        start, self._position = self._position, self._position + count * sum(sizes)
        if count < 0 or not 0 < min(sizes) <= max(sizes) < 2**31 or self._position > len(self._data):
            raise DataError(f"${self._name} holds less than it declares")
        records = np.frombuffer(self._data, np.uint8, count * sum(sizes), start).reshape(count, sum(sizes))
        parts = np.hsplit(records, np.cumsum(sizes)[:-1])
        return [part.copy().view(dtype) for part, dtype in zip(parts, types, strict=True)]

    def integers(self, code: str, count: int) -> list[int]:
        return list(whole_numbers(self.rows(1, (code, count))[0][0], f"a count in ${self._name}").tolist())

    def count_line(self) -> int:
        """Read a count that is text even in a binary file."""
        if not self._is_binary:
            return self.integers("i4", 1)[0]
        if not (line := re.match(rb"\s*(\d{1,18})[ \r]*(?:\n|\Z)", self._data)):
            raise DataError(f"${self._name} does not start with a count")
        self._position = line.end()
        return int(line[1])

    def finish(self) -> None:
        if self._data[self._position :].strip(b"\r\n" if self._is_binary else b""):
            raise DataError(f"${self._name} holds more than it declares")


@dataclass
class Header:
    """The $MeshFormat section. `version` is "2", "4.0" or "4.1", and version 4 counts in `size_type`."""

    version: str
    is_binary: bool
    size_type: str

    @classmethod
    def of(cls, section: Section) -> "Header":
        match section.body.split()[:3]:
            case [version, b"0" | b"1" as binary, b"4" | b"8" as size] if version[:1] in b"24":
                name = "2" if version.startswith(b"2") else "4.1" if version == b"4.1" else "4.0"
                return cls(name, binary == b"1", "u" + size.decode())
        raise DataError(f"cannot read the Gmsh format {section.body[:12]!r}; save it as version 2.2 or 4.1")

    def node_tags(self, section: Section) -> Array:
        numbers = Scanner(section, self.is_binary)
        if self.version == "2":
            tags = [numbers.rows(numbers.count_line(), ("i4", 1), ("f8", 3))[0]]
        else:
            tags = [self._node_block(numbers, *block) for block in self._blocks(numbers)]
        numbers.finish()
        return whole_numbers(np.concatenate([np.empty((0, 1)), *tags])[:, 0], "a node tag")

    def element_tables(self, section: Section, n_nodes: dict[int, int]) -> list[Array]:
        """Read tables with a row for each element: its tag, then the tags of its `n_nodes[type]` nodes."""
        numbers = Scanner(section, self.is_binary)
        if self.version == "2":
            tables = list(self._version_2_elements(numbers, n_nodes))
        else:
            code = self.size_type if self.version == "4.1" else "i4"
            blocks = self._blocks(numbers)
            tables = [numbers.rows(count, (code, 1 + _size_of(n_nodes, kind)))[0] for kind, count in blocks]
        numbers.finish()
        return [whole_numbers(table, "a tag") for table in tables]

    def physical_groups(self, section: Section) -> dict[tuple[int, int], int]:
        """Map each (dimension, tag) of an entity of version 4 to its first physical group, if it has one."""
        numbers, groups = Scanner(section, self.is_binary), {}
        for dimension, count in enumerate(numbers.integers(self.size_type, 4)):
            for _ in range(count):
                (tag,) = numbers.integers("i4", 1)
                numbers.rows(3 if (dimension, self.version) == (0, "4.1") else 6, ("f8", 1))
                if n_groups := numbers.integers(self.size_type, 1)[0]:
                    groups[dimension, tag] = numbers.integers("i4", n_groups)[0]
                if dimension:
                    numbers.rows(numbers.integers(self.size_type, 1)[0], ("i4", 1))
        numbers.finish()
        return groups

    def _blocks(self, numbers: Scanner) -> Iterator[tuple[int, int]]:
        """Yield the kind and the count of each block of version 4. The caller reads its records."""
        n_blocks, total, *_ = numbers.integers(self.size_type, 4 if self.version == "4.1" else 2)
        found = 0
        for _ in range(n_blocks):
            kind, count = numbers.integers("i4", 3)[2], numbers.integers(self.size_type, 1)[0]
            found += count
            yield kind, count
        if found != total:
            raise DataError(f"a section declares {total} nodes or elements, but holds {found}")

    def _node_block(self, numbers: Scanner, is_parametric: int, count: int) -> Array:
        if is_parametric:
            raise DataError("parametric nodes are not supported; save it with Mesh.SaveParametric = 0")
        if self.version == "4.0":
            return numbers.rows(count, ("i4", 1), ("f8", 3))[0]
        tags = numbers.rows(count, (self.size_type, 1))[0]
        numbers.rows(count, ("f8", 3))
        return tags

    def _version_2_elements(self, numbers: Scanner, n_nodes: dict[int, int]) -> Iterator[Array]:
        left = numbers.count_line()
        if self.is_binary:
            while left > 0:
                kind, count, n_labels = numbers.integers("i4", 3)
                width = _size_of(n_nodes, kind)
                tags, rest = numbers.rows(count, ("i4", 1), ("i4", max(n_labels, 0) + width))
                yield np.hstack([tags, rest[:, -width:]])
                left -= count
            return
        if left != len(numbers.lines) - 1:
            raise DataError(f"$Elements declares {left} elements, but has {len(numbers.lines) - 1} lines")
        heads = whole_numbers(numbers.lines.table(np.arange(1, left + 1), 1, 2), "an element type")
        firsts = np.flatnonzero(np.diff(heads, axis=0, prepend=-1).any(axis=1))
        for (kind, n_labels), count in zip(heads[firsts].tolist(), np.diff(firsts, append=left), strict=True):
            width = _size_of(n_nodes, kind)
            tags, rest = numbers.rows(int(count), ("i4", 1), ("i4", 2 + max(n_labels, 0) + width))
            yield np.hstack([tags, rest[:, -width:]])


def _size_of(n_nodes: dict[int, int], kind: int) -> int:
    if kind not in n_nodes:
        raise DataError(f"elements of Gmsh type {kind} are not supported")
    return n_nodes[kind]

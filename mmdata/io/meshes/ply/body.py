"""The body of a PLY file as columns. A text body is read as a binary one in which all types are doubles."""

import struct
from array import array
from typing import Any

import numpy as np

from mmdata.errors import DataError
from mmdata.io.meshes.parsing.columns import Columns, packed
from mmdata.io.meshes.parsing.text import Lines, decode, parse_numbers, whole_numbers
from mmdata.io.meshes.ply.header import Element, Header, Property
from mmdata.mesh.splitting.ragged import Array, Ragged, runs


def read_elements(header: Header, data: memoryview) -> dict[str, Columns]:
    """Read the columns of each element that has records."""
    if header.byte_order is None:
        lines = Lines(decode(bytes(data)), first_line=header.n_lines + 1)
        data = parse_numbers(lines.words, lines.line_of_word).view(np.uint8).data
    body = _BodyReader(data, header.byte_order)
    elements = {e.name: body.read(e) for e in header.elements if e.count and e.properties}
    rest = bytes(data[body.position :])
    if rest.strip(b"\0\x1a\r\n\t ") if header.byte_order else rest:
        raise DataError("holds more data than its header declares; check the header's counts and properties")
    return elements


class _BodyReader:
    def __init__(self, data: memoryview, byte_order: str | None) -> None:
        self.data = data
        self.byte_order = byte_order
        self.position = 0

    def read(self, element: Element) -> Columns:
        smallest = sum(self._stored(prop.count_type or prop.type).itemsize for prop in element.properties)
        if self.position + element.count * smallest > len(self.data):
            raise _cut_off(element)
        columns = self._read_even(element) or self._read_uneven(element)
        for prop in element.properties if self.byte_order is None else ():
            if isinstance(column := columns[prop.name], Ragged):
                column.values = _as_declared(column.values, prop)
            else:
                columns[prop.name] = _as_declared(column, prop)
        return columns

    def _stored(self, code: str) -> np.dtype[Any]:
        return np.dtype(self.byte_order + code if self.byte_order else "=f8")

    def _read_even(self, element: Element) -> Columns | None:
        """Read an element as strided views, or return None if its lists differ in length between records."""
        offsets, sizes, end = self._walk(element, 1)
        stride = end - self.position
        if self.position + element.count * stride > len(self.data):
            return None
        columns: Columns = {}
        for prop, offset, size in zip(element.properties, offsets[0], sizes[0], strict=True):
            dtype = self._stored(prop.type)
            table = np.ndarray((element.count, size), dtype, self.data, offset, (stride, dtype.itemsize))
            if prop.count_type:
                dtype = self._stored(prop.count_type)
                counts = np.ndarray(element.count, dtype, self.data, offset - dtype.itemsize, (stride,))
                if (counts.copy() != size).any():  # NumPy compares a contiguous array many items at a time.
                    return None
                wanted = np.int64 if prop.holds_indices and self.byte_order else table.dtype
                columns[prop.name] = Ragged.from_table(packed(table, wanted))
            else:
                columns[prop.name] = table[:, 0]
        self.position += element.count * stride
        return columns

    def _read_uneven(self, element: Element) -> Columns:
        offsets, sizes, self.position = self._walk(element, element.count)
        columns: Columns = {}
        for prop, offset, size in zip(element.properties, offsets.T, sizes.T, strict=True):
            dtype = self._stored(prop.type)
            at_every_byte = np.ndarray(max(len(self.data) - dtype.itemsize + 1, 0), dtype, self.data, 0, (1,))
            values = at_every_byte[runs(offset, size, dtype.itemsize)]
            columns[prop.name] = Ragged(values, size) if prop.count_type else values
        return columns

    def _walk(self, element: Element, n_records: int) -> tuple[Array, Array, int]:
        """Scan records, and return each property's offset and count in each, and the offset of the end."""
        steps = [(self._counter(prop), self._stored(prop.type).itemsize) for prop in element.properties]
        data, position, offsets, sizes = self.data, self.position, array("q"), array("q")
        for _ in range(n_records):
            for counter, item_size in steps:
                size = 1
                if counter:
                    if position + counter.size > len(data):
                        raise _cut_off(element)
                    (length,) = counter.unpack_from(data, position)
                    if not 0 <= length <= len(data) or (size := int(length)) != length:
                        raise DataError(f"a list in the {element.name!r} element claims {length:g} items")
                    position += counter.size
                offsets.append(position)
                sizes.append(size)
                position += size * item_size
        if position > len(data):
            raise _cut_off(element)
        return np.reshape(offsets, (n_records, -1)), np.reshape(sizes, (n_records, -1)), position

    def _counter(self, prop: Property) -> struct.Struct | None:
        if prop.count_type is None:
            return None
        if self.byte_order is None:
            return struct.Struct("=d")
        # NumPy's "l" has eight bytes on most systems, and struct's has four.
        letter = {"i8": "q", "u8": "Q"}.get(prop.count_type, np.dtype(prop.count_type).char)
        return struct.Struct(self.byte_order + letter)


def _cut_off(element: Element) -> DataError:
    return DataError(
        f"ends before the {element.count} {element.name!r} records that its header declares; "
        "the file may be cut off"
    )


def _as_declared(values: Array, prop: Property) -> Array:
    """Cast numbers that were parsed from text to their declared type, if they fit it."""
    # Coordinates are narrowed together, once their extent is known.
    if prop.type == "f8" or prop.name.lower() in ("x", "y", "z"):
        return values
    if prop.type.startswith("f"):
        return values.astype(np.float32)
    exact = whole_numbers(values, f"the property {prop.name!r}")
    declared = exact.astype(prop.type)
    return declared if np.array_equal(declared, exact) else exact

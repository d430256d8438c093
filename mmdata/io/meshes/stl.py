"""STL files, binary and text.

Parsed here because trimesh reads a cut-off file as an empty or a smaller mesh without an error, and its
welding also merges corners that are merely close.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mmdata.errors import DataError
from mmdata.io.meshes.parsing.colors import scale_to_uint8
from mmdata.io.meshes.parsing.dtypes import narrow
from mmdata.io.meshes.parsing.geometry import Geometry
from mmdata.io.meshes.parsing.text import Keywords, Lines, decode
from mmdata.io.meshes.source import Source
from mmdata.mesh.splitting.ragged import Array, Fields, Ragged, runs

_HEADER_SIZE = 84
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_TEXT_START = re.compile(r"\s*+(?:#.*+\s*+)*+solid", re.IGNORECASE)


def is_stl(data: bytes) -> bool:
    return len(data) == _binary_size(data) or _is_text(data)


def read_stl(source: Source) -> Geometry:
    data = source.data
    # Binary files may start with "solid" too, so the size is checked first.
    is_text = len(data) != _binary_size(data) and _is_text(data)
    corners, face_data = _read_text(source) if is_text else _read_binary(source)
    if "normals" in face_data and not face_data["normals"].any():
        del face_data["normals"]
    points, indices = _weld(corners.values)
    points = narrow(points) if is_text else points
    return Geometry(points, Ragged(indices, corners.sizes), face_data=face_data)


def _binary_size(data: bytes) -> int:
    return _HEADER_SIZE + _FACET.itemsize * int.from_bytes(data[80:_HEADER_SIZE], "little")


def _is_text(data: bytes) -> bool:
    start = decode(data[:4096])
    return bool(_TEXT_START.match(start)) and "\0" not in start


def _weld(corners: Array) -> tuple[Array, Array]:
    """Merge equal corners. Return the distinct ones in order of first use, and each corner's index."""
    # The sum turns -0.0 into 0.0, so that bytes can be compared.
    corners = np.ascontiguousarray(corners + 0.0)
    keys = pa.Array.from_buffers(pa.binary(3 * corners.itemsize), len(corners), [None, pa.py_buffer(corners)])
    indices = keys.dictionary_encode().indices.to_numpy().astype(np.int64)
    first_uses = np.diff(np.maximum.accumulate(indices), prepend=-1) > 0
    return corners[first_uses], indices


def _read_binary(source: Source) -> tuple[Ragged, Fields]:
    data, size = source.data, _binary_size(source.data)
    if len(data) < size:
        raise DataError(
            f"has {len(data)} bytes where a binary STL with its header needs {size}; "
            "the file is cut off, or is not an STL file"
        )
    has_more = bool(data[size:].strip(b"\0\x1a\r\n\t "))
    if has_more and size == _HEADER_SIZE and (len(data) - size) % _FACET.itemsize == 0:
        # A writer that streams its facets may never go back to fill in their count.
        size = len(data)
        source.warn("its header declares no facets; read all that follow it")
    elif has_more:
        source.warn(f"left out {len(data) - size} bytes after the declared facets")
    facets = np.frombuffer(memoryview(data)[_HEADER_SIZE:size], _FACET)
    fields = {"normals": facets["normal"].astype(np.float32)}
    fields |= _attribute_fields(facets["attribute"], data[:80])
    return Ragged(facets["corners"].reshape(-1, 3), np.full(len(facets), 3)), fields


def _attribute_fields(attributes: Array, header: bytes) -> Fields:
    """Decode each facet's two attribute bytes, which two rival conventions use for 15-bit colours."""
    flagged = (attributes >= 0x8000)[:, None]
    if 0 <= (mark := header.find(b"COLOR=")) <= len(header) - 9:
        # Materialise: red is lowest, and the flag means the colour in the header.
        own = scale_to_uint8(attributes[:, None] >> np.array([0, 5, 10]) & 31, 31)
        return {"colors": np.where(flagged, np.frombuffer(header, np.uint8, 3, mark + 6), own)}
    if flagged.any():
        # VisCAM: blue is lowest, and the flag means that there is a colour.
        own = scale_to_uint8(attributes[:, None] >> np.array([10, 5, 0]) & 31, 31)
        return {"colors": np.where(flagged, own, 255)}
    return {"attribute": attributes.astype(np.int32)} if attributes.any() else {}


def _read_text(source: Source) -> tuple[Ragged, Fields]:
    lines = Lines(decode(source.data))
    keywords = Keywords(lines.words.take(lines.starts))
    if not re.match(r"end\s*solid", lines.raw(len(lines) - 1), re.IGNORECASE):
        raise DataError("does not end with 'endsolid'; the file may be cut off")
    solids, titles = keywords.find("solid"), keywords.find("solid", "endsolid", "end")
    # A solid's name may be any word, a keyword too.
    names = runs(lines.starts[titles], lines.sizes[titles])
    words = pc.ascii_lower(lines.words)
    facets, normals, vertices = (_find(words, word, names) for word in ("facet", "normal", "vertex"))
    sizes = np.diff(np.searchsorted(vertices, facets), append=len(vertices))
    if (sizes < 3).any() or sizes.sum() != len(vertices):
        word = facets[np.argmin(sizes)] if (sizes < 3).any() else vertices[0]
        raise DataError(f"line {lines.line_of_word(word)}: expected a facet with three vertices")
    fields = _read_normals(lines, normals, len(facets), source)
    if len(solids) > 1:
        fields["solid"] = np.searchsorted(lines.starts[solids], facets) - 1
    return Ragged(_triples_after(lines, vertices), sizes), fields


def _find(words: pa.Array, keyword: str, skipped: Array) -> Array:
    found = pc.equal(words, keyword).to_numpy(zero_copy_only=False, writable=True)
    found[skipped] = False
    return np.flatnonzero(found)


def _triples_after(lines: Lines, keywords: Array) -> Array:
    # A triple that would run past the end meets "endsolid" first, which is reported as no number.
    return lines.numbers(np.minimum(keywords[:, None] + np.arange(1, 4), len(lines.words) - 1))


def _read_normals(lines: Lines, keywords: Array, n_facets: int, source: Source) -> Fields:
    if len(keywords) == n_facets:
        try:
            return {"normals": _triples_after(lines, keywords).astype(np.float32)}
        except DataError as error:
            source.warn(f"left out the facet normals ({error.reason})")
    elif len(keywords):
        source.warn("left out the facet normals, which only some facets have")
    return {}

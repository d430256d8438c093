"""The JSON of a glTF file, and the arrays that it describes."""

import base64
import json
import re
import struct
from pathlib import PureWindowsPath
from typing import Any
from urllib.parse import unquote

import numpy as np

from mmdata.errors import DataError
from mmdata.io.meshes.parsing.text import decode
from mmdata.io.meshes.parsing.textures import load_texture
from mmdata.io.meshes.source import Source
from mmdata.mesh.splitting.ragged import Array, check_indices

Json = dict[str, Any]

_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5124: "<i4", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT2": 4, "MAT3": 9, "MAT4": 16}
_COMPRESSIONS = {"EXT_meshopt_compression", "KHR_meshopt_compression"}
# The extensions that are applied, and those of lights, shading, images and metadata, which move no point.
_UNDERSTOOD = re.compile(
    r"KHR_(draco_mesh_compression|mesh_quantization|texture_transform)|EXT_mesh_gpu_instancing"
    r"|KHR_materials_(pbrSpecularGlossiness|anisotropy|clearcoat|diffuse_transmission|dispersion"
    r"|emissive_strength|ior|iridescence|sheen|specular|transmission|unlit|variants|volume)"
    r"|KHR_lights_punctual|EXT_lights_(ies|image_based)|KHR_animation_pointer|KHR_xmp(_json_ld)?"
    r"|EXT_texture_(webp|avif)|KHR_texture_basisu|MSFT_texture_dds|KHR_techniques?_webgl"
)


class Document:
    def __init__(self, source: Source) -> None:
        self.source = source
        text, self._binary = _split_chunks(source.data) if source.data[:4] == b"glTF" else (source.data, None)
        self.json: Json = json.loads(decode(text))
        if not str(version := self.json["asset"]["version"]).startswith("2"):
            raise DataError(f"is glTF {version}, and only glTF 2 is supported")
        for extension in self.json.get("extensionsRequired", []):
            if extension in _COMPRESSIONS:
                raise DataError(f"is compressed with {extension}; export it without compression")
            if not _UNDERSTOOD.fullmatch(extension):
                raise DataError(f"requires the unsupported extension {extension!r}; export it without that")
        self._decoded: dict[int, Array] = {}
        self._n_bytes = len(source.data)
        self._buffers: dict[int, memoryview] = {}
        self._images: dict[int, Array | None] = {}

    def item(self, kind: str, index: int) -> Json:
        items: list[Json] = self.json.get(kind, [])
        if not 0 <= index < len(items):
            raise DataError(f"index {index} into {kind!r} is out of range: there are {len(items)}")
        return items[index]

    def add_decoded(self, like: int | None, values: Array) -> int:
        """Add an accessor for values that were compressed, typed like another one or else as indices.

        It is a new one because encoders change the number of vertices, and not all of them correct the count.
        """
        described = (
            {"componentType": 5125, "type": "SCALAR"} if like is None else self.item("accessors", like)
        )
        self.json["accessors"].append(described | {"count": len(values)})
        self._decoded[index := len(self.json["accessors"]) - 1] = values
        return index

    def has_values(self, accessor: int) -> bool:
        return accessor in self._decoded or bool(
            {"bufferView", "sparse"} & self.item("accessors", accessor).keys()
        )

    def array(self, index: int) -> Array:
        """Read an accessor, with a row for each element. Normalised integers become floats."""
        accessor = self.item("accessors", index)
        dtype, count = _COMPONENTS[accessor["componentType"]], accessor["count"]
        width = _WIDTHS[accessor["type"]]
        if index in self._decoded:
            values = self._decoded[index].astype(dtype).reshape(count, width)
        elif "bufferView" in accessor:
            values = self._table(accessor, dtype, count, width).copy()
        elif count <= self._n_bytes:
            values = np.zeros((count, width), dtype)
        else:
            raise DataError(f"accessor {index} claims {count} elements, more than the file holds")
        if sparse := accessor.get("sparse"):
            index_type = _COMPONENTS[sparse["indices"]["componentType"]]
            rows = self._table(sparse["indices"], index_type, sparse["count"], 1)[:, 0]
            check_indices(rows, count, "sparse")
            values[rows] = self._table(sparse["values"], dtype, sparse["count"], width)
        if accessor.get("normalized") and values.dtype.kind != "f":
            return np.asarray(np.maximum(values / np.iinfo(values.dtype).max, -1), dtype=np.float32)
        return values

    def n_numbers(self, index: int) -> int:
        accessor = self.item("accessors", index)
        return int(max(accessor["count"], 0) * _WIDTHS[accessor["type"]])

    def image(self, index: int) -> Array | None:
        if index not in self._images:
            self._images[index] = self._load_image(index)
        return self._images[index]

    def _table(self, place: Json, dtype: str, count: int, width: int) -> Array:
        data, size = self.view(place["bufferView"]), np.dtype(dtype).itemsize
        stride = self.item("bufferViews", place["bufferView"]).get("byteStride") or width * size
        offset = place.get("byteOffset", 0)
        end = offset + (count - 1) * stride + width * size
        if offset < 0 or stride < width * size or end > len(data):
            raise DataError(f"buffer view {place['bufferView']} does not hold the {count} elements claimed")
        return np.ndarray((count, width), dtype, data, offset, (stride, size))

    def view(self, index: int) -> memoryview:
        view = self.item("bufferViews", index)
        if view["buffer"] not in self._buffers:
            self._buffers[view["buffer"]] = self._load_buffer(view["buffer"])
        data, start = self._buffers[view["buffer"]], view.get("byteOffset", 0)
        if not 0 <= start <= start + view["byteLength"] <= len(data):
            raise DataError(
                f"buffer view {index} reaches past the end of its buffer; the file may be cut off"
            )
        return data[start : start + view["byteLength"]]

    def _load_buffer(self, index: int) -> memoryview:
        uri = self.item("buffers", index).get("uri")
        if uri is None and self._binary is not None:
            return self._binary
        # Any bytes make a valid buffer, so one outside the folder could put a private file in a dataset.
        if uri is None or (data := self._fetch(uri, may_climb=False)) is None:
            raise DataError(f"buffer {index} ({uri!r:.80}) is neither in the file nor beside it")
        self._n_bytes += len(data)
        return memoryview(data)

    def _load_image(self, index: int) -> Array | None:
        image = self.item("images", index)
        if "bufferView" in image:
            return load_texture(bytes(self.view(image["bufferView"])), f"image {index}", self.source)
        return load_texture(self._fetch(image["uri"], may_climb=True), image["uri"][:80], self.source)

    def _fetch(self, uri: str, may_climb: bool) -> bytes | None:
        if uri.startswith("data:"):
            return base64.b64decode(uri.partition(",")[2])
        name = unquote(uri).strip().strip('"')
        return self.source.read_beside(name) if may_climb or ".." not in PureWindowsPath(name).parts else None


def _split_chunks(data: bytes) -> tuple[bytes, memoryview | None]:
    """Split a GLB file into its JSON and its binary chunk."""
    if len(data) < 20:
        raise DataError("ends inside its header; the file is cut off")
    version, size = struct.unpack_from("<II", data, 4)
    if version != 2:
        raise DataError(f"is glTF {version}, and only glTF 2 is supported")
    if size > len(data):
        raise DataError(f"has {len(data)} of the {size} bytes that its header declares; the file is cut off")
    chunks: dict[bytes, memoryview] = {}
    position = 12
    while position + 8 <= size:
        length, kind = struct.unpack_from("<I4s", data, position)
        position += 8 + length
        if position > len(data):
            raise DataError(f"a chunk claims {length} bytes, more than the file holds")
        chunks.setdefault(kind, memoryview(data)[position - length : position])
    return bytes(chunks[b"JSON"]), chunks.get(b"BIN\0")

"""Primitives that are compressed with Draco. DracoPy decodes them in a child process."""

import json

from mmdata.errors import DataError
from mmdata.extras import require_extra
from mmdata.io.compression import check_expanded
from mmdata.io.meshes.gltf.document import Document
from mmdata.io.meshes.parsing.isolation import read_isolated

_EXTENSION = "KHR_draco_mesh_compression"
_READER = "mmdata.io.meshes.gltf.draco_child:decode"


def decode_draco(document: Document) -> None:
    """Give the accessors of compressed primitives their values, unless the file has plain ones too."""
    primitives = [
        primitive
        for mesh in document.json.get("meshes", [])
        for primitive in mesh["primitives"]
        if _EXTENSION in primitive.get("extensions", {})
        and not document.has_values(primitive["attributes"]["POSITION"])
    ]
    if not primitives:
        return
    require_extra("cad", "DracoPy")
    views = dict.fromkeys(primitive["extensions"][_EXTENSION]["bufferView"] for primitive in primitives)
    accessors = {index for p in primitives for index in (*p["attributes"].values(), p.get("indices"))}
    n_bytes = 4 * sum(document.n_numbers(index) for index in accessors if index is not None)
    check_expanded(n_bytes)
    blobs = [document.view(view) for view in views]
    data = b"".join([json.dumps([len(blob) for blob in blobs]).encode(), b"\n", *blobs])
    decoded = dict(zip(views, read_isolated(_READER, data, 256 + 16 * n_bytes // len(data)), strict=True))
    for primitive in primitives:
        compressed = primitive["extensions"][_EXTENSION]
        arrays = decoded[compressed["bufferView"]]
        filled = {name: arrays[str(unique_id)] for name, unique_id in compressed["attributes"].items()}
        primitive["attributes"] |= {
            name: document.add_decoded(primitive["attributes"][name], values)
            for name, values in filled.items()
        }
        if "faces" in arrays:
            if primitive.get("mode", 4) not in (4, 5):
                raise DataError("a compressed primitive has faces, but is not drawn as triangles")
            # Draco gives a list of triangles even for a strip.
            primitive["mode"] = 4
            primitive["indices"] = document.add_decoded(None, arrays["faces"].reshape(-1, 1))

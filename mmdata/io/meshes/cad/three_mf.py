"""3MF files. lib3mf reads them in a child process, because trimesh leaves out their colours."""

import io
import zipfile
from typing import Any

import numpy as np

from mmdata.errors import DataError
from mmdata.extras import require_extra
from mmdata.io.compression import check_compression_ratio
from mmdata.io.meshes.cad.parts import Node, Part, flatten
from mmdata.io.meshes.parsing.geometry import Geometry
from mmdata.io.meshes.parsing.isolation import run_isolated
from mmdata.io.meshes.parsing.textures import load_texture
from mmdata.io.meshes.source import Source
from mmdata.mesh.interop.textures import FaceTexture, TextureImage
from mmdata.mesh.splitting.ragged import check_indices
from mmdata.mesh.tensors.textures import CLAMP, MIRROR, REPEAT

_READER = "mmdata.io.meshes.cad.three_mf_child:read_model"
_GROWTH = 32
_WRAPS = {"Wrap": REPEAT, "Mirror": MIRROR}


def is_3mf(data: bytes) -> bool:
    return data.startswith(b"PK\3\4") and b".model" in data[-65536:]


def read_3mf(source: Source) -> Geometry:
    require_extra("cad", "lib3mf")
    try:
        with source.open() as file, zipfile.ZipFile(file) as archive:
            n_bytes = sum(member.file_size for member in archive.infolist())
            check_compression_ratio(n_bytes, file.seek(0, io.SEEK_END))
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError, OSError) as error:
        raise DataError(f"is cut off, or is not a 3MF file: {error}") from None
    with source.on_disk(alone=True) as path:
        model = run_isolated(_READER, path, n_bytes, _GROWTH)
    source.warn(*model["losses"])
    images = {
        int(group): TextureImage(pixels, (_WRAPS.get(along_u, CLAMP), _WRAPS.get(along_v, CLAMP)))
        for group, (name, data, along_u, along_v) in model["textures"].items()
        if (pixels := load_texture(data.tobytes(), name, source)) is not None
    }
    nodes = {
        key: Node(_to_part(each, images) if "points" in each else None)
        for key, each in model["objects"].items()
    }
    for key, each in model["objects"].items():
        nodes[key].children = [(matrix, nodes[child]) for matrix, child in each.get("children", [])]
    geometry = flatten(nodes["build"], source)
    geometry.global_data["meters_per_unit"] = model["meters_per_unit"]
    return geometry


def _to_part(mesh: dict[str, Any], images: dict[int, TextureImage]) -> Part:
    part = Part(mesh["points"].astype(np.float64), mesh["triangles"].astype(np.int64))
    check_indices(part.triangles, len(part.points))
    if "colors" in mesh:
        used = [group for group in np.unique(mesh["groups"]).tolist() if group in images]
        image_ids = np.where(np.isin(mesh["groups"], used), np.searchsorted(used, mesh["groups"]), -1)
        part.texture = FaceTexture([images[group] for group in used], image_ids, mesh["uv"], mesh["colors"])
        part.corner_data = {"uv": mesh["uv"]} if used else {}
    return part

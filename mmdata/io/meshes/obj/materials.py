"""Vertex colours from the materials (.mtl) of an OBJ file."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import PureWindowsPath

import numpy as np

from mmdata.io.meshes.fields import scale_to_uint8
from mmdata.io.meshes.geometry import Geometry, at_first_corner
from mmdata.io.meshes.source import Source
from mmdata.io.meshes.text import decode
from mmdata.io.meshes.textures import has_varied_colors, load_texture, sample_texture
from mmdata.mesh.splitting.ragged import Array, Ragged

_OPTION = re.compile(r"-(\w+)((?:\s+(?:on|off|[rgbmlz]|[-+]?(?:\d+\.?\d*+|\.\d+))(?=\s))+)\s+")


@dataclass
class _Material:
    folder: PureWindowsPath
    color: Array | None = None
    texture: str | None = None
    options: dict[str, str] = field(default_factory=dict)


def argument(line: str) -> str:
    """Return the text after a line's keyword. A name may hold spaces, and a # too, as in "Material #25"."""
    return "".join(re.split(r"\s#\s", line)[0].split(None, 1)[1:]).strip()


def apply_materials(
    geometry: Geometry, faces: Ragged, labels: Array, names: list[str], libraries: list[str], source: Source
) -> None:
    """Colour each vertex by the material of its first face. `labels` holds each face's index into `names`."""
    own_colors, n_points = geometry.point_data.get("colors"), len(geometry.points)
    if not libraries or not names or has_varied_colors(own_colors):
        return
    materials = _read_libraries(libraries, source)
    chosen = at_first_corner(np.repeat(labels + 1, faces.sizes), faces.values, n_points) - 1
    uv = geometry.corner_data.get("uv")
    uv = None if uv is None else at_first_corner(uv, faces.values, n_points)
    colors = np.full((n_points, 3), 255, np.uint8) if own_colors is None else own_colors
    load = cache(lambda name: load_texture(source.read_beside(name), PureWindowsPath(name).name, source))
    for label in np.unique(chosen[chosen >= 0]):
        if (material := materials.get(names[label])) is None:
            if materials:
                source.warn(f"left out the material {names[label]!r}, which no library defines")
            continue
        painted = chosen == label
        found = None if uv is None else _sample(material, uv[painted], load)
        if found is None and own_colors is None:
            found = material.color
        if found is not None:
            colors[painted] = found
            geometry.point_data["colors"] = colors


def _read_libraries(libraries: list[str], source: Source) -> dict[str, _Material]:
    materials: dict[str, _Material] = {}
    for library in dict.fromkeys(libraries):
        # Blanks part several libraries, or belong to the name of one.
        is_one_name = source.read_beside(library) is not None
        for name in [library] if is_one_name else re.split(r"(?<=\.mtl)\s+", library):
            if (data := source.read_beside(name)) is None:
                source.warn(f"left out the materials of {name!r}, which is not beside the file")
            else:
                materials |= _parse_library(decode(data), PureWindowsPath(name.strip('"')).parent, source)
    return materials


def _parse_library(text: str, folder: PureWindowsPath, source: Source) -> dict[str, _Material]:
    materials, current = {}, _Material(folder)
    for line in text.split("\n"):
        match line.lower().split():
            case ["newmtl", *_]:
                current = materials[argument(line)] = _Material(folder)
            case ["kd", *words]:
                if len(levels := _leading_numbers(words)) in (1, 3):
                    current.color = scale_to_uint8(np.resize(levels, 3), 1 if max(levels) < 2 else 255)
                else:
                    source.warn(f"left out the material colour {line.strip()[:60]!r}")
            case ["map_kd", _, *_]:
                current.texture = argument(line)
                while option := _OPTION.match(current.texture):
                    current.options[option[1]], current.texture = option[2], current.texture[option.end() :]
    return materials


def _leading_numbers(words: list[str]) -> list[float]:
    numbers = []
    with suppress(ValueError):
        for word in words[:3]:
            numbers.append(float(word))
    return numbers


def _sample(material: _Material, uv: Array, load: Callable[[str], Array | None]) -> Array | None:
    pixels = None if material.texture is None else load(str(material.folder / material.texture.strip('"')))
    if pixels is None:
        return None
    scale = [*_leading_numbers(material.options.get("s", "").split()), 1, 1][:2]
    offset = [*_leading_numbers(material.options.get("o", "").split()), 0, 0][:2]
    return sample_texture(pixels, uv * scale + offset)

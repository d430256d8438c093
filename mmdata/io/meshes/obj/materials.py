"""Vertex colours and textures from the materials (.mtl) of an OBJ file."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import PureWindowsPath

import numpy as np

from mmdata.io.meshes.parsing.colors import has_varied_colors, scale_to_uint8
from mmdata.io.meshes.parsing.geometry import Geometry, at_first_corner
from mmdata.io.meshes.parsing.text import decode
from mmdata.io.meshes.parsing.textures import load_texture
from mmdata.io.meshes.source import Source
from mmdata.mesh.interop.textures import FaceTexture, TextureImage
from mmdata.mesh.splitting.ragged import Array, Ragged, runs
from mmdata.mesh.tensors.textures import CLAMP, REPEAT

_OPTION = re.compile(r"-(\w+)((?:\s+(?:on|off|[rgbmlz]|[-+]?(?:\d+\.?\d*+|\.\d+))(?=\s))+)\s+")


@dataclass
class Material:
    folder: PureWindowsPath
    color: Array | None = None
    texture: str | None = None
    options: dict[str, str] = field(default_factory=dict)
    image: TextureImage | None = None

    def load_image(self, load: Callable[[str], Array | None]) -> None:
        pixels = None if self.texture is None else load(str(self.folder / self.texture.strip('"')))
        if pixels is not None:
            wrap = CLAMP if self.options.get("clamp", "").strip() == "on" else REPEAT
            self.image = TextureImage(pixels, (wrap, wrap))

    def transform(self, uv: Array) -> Array:
        scale = [*_leading_numbers(self.options.get("s", "").split()), 1, 1][:2]
        offset = [*_leading_numbers(self.options.get("o", "").split()), 0, 0][:2]
        return uv * scale + offset


def argument(line: str) -> str:
    """Return the text after a line's keyword. A name may hold spaces, and a # too, as in "Material #25"."""
    return "".join(re.split(r"\s#\s", line)[0].split(None, 1)[1:]).strip()


def read_materials(
    labels: Array, names: list[str], libraries: list[str], has_uv: bool, source: Source
) -> dict[int, Material]:
    """Return the materials that faces use, by label. `labels` holds each face's index into `names`."""
    if not libraries or not names:
        return {}
    defined, materials = _read_libraries(libraries, source), {}
    load = cache(lambda name: load_texture(source.read_beside(name), PureWindowsPath(name).name, source))
    for label in np.unique(labels[labels >= 0]).tolist():
        if (material := defined.get(names[label])) is not None:
            materials[label] = material
            if has_uv:
                material.load_image(load)
        elif defined:
            source.warn(f"left out the material {names[label]!r}, which no library defines")
    return materials


def face_texture(
    geometry: Geometry, faces: Ragged, labels: Array, materials: dict[int, Material], has_uv: Array
) -> FaceTexture | None:
    """Give each face its material's image, or else its colour. `has_uv` marks the faces with coordinates."""
    if all(material.image is None for material in materials.values()):
        return None
    own_colors = geometry.point_data.get("colors")
    colors = (
        np.full((len(faces.values), 3), 255, np.uint8) if own_colors is None else own_colors[faces.values]
    )
    uv, image_ids = geometry.corner_data["uv"].copy(), np.full(len(labels), -1)
    images: list[TextureImage] = []
    for label, material in materials.items():
        chosen = np.flatnonzero(labels == label)
        if own_colors is None and material.color is not None:
            colors[runs(faces.starts[chosen], faces.sizes[chosen])] = material.color
        if material.image is not None:
            chosen = chosen[has_uv[chosen]]
            corners = runs(faces.starts[chosen], faces.sizes[chosen])
            # Kd does not multiply the image: exporters leave it grey or black beside one.
            colors[corners] = 255
            image_ids[chosen], uv[corners] = len(images), material.transform(uv[corners])
            images.append(material.image)
    return FaceTexture(images, image_ids, uv, colors)


def color_vertices(geometry: Geometry, faces: Ragged, labels: Array, materials: dict[int, Material]) -> None:
    """Colour each vertex by the material of its first face, unless the file gives colours that vary."""
    own_colors, n_points = geometry.point_data.get("colors"), len(geometry.points)
    if not materials or has_varied_colors(own_colors):
        return
    chosen = at_first_corner(np.repeat(labels + 1, faces.sizes), faces.values, n_points) - 1
    uv = geometry.corner_data.get("uv")
    uv = None if uv is None else at_first_corner(uv, faces.values, n_points)
    colors = np.full((n_points, 3), 255, np.uint8) if own_colors is None else own_colors
    for label, material in materials.items():
        painted = chosen == label
        if material.image is not None and uv is not None:
            colors[painted] = material.image.sample(material.transform(uv[painted]))
        elif material.color is not None and own_colors is None:
            colors[painted] = material.color
        else:
            continue
        geometry.point_data["colors"] = colors


def _read_libraries(libraries: list[str], source: Source) -> dict[str, Material]:
    materials: dict[str, Material] = {}
    for library in dict.fromkeys(libraries):
        # A blank may separate two libraries, or be part of the name of one.
        is_one_name = source.read_beside(library) is not None
        for name in [library] if is_one_name else re.split(r"(?<=\.mtl)\s+", library):
            if (data := source.read_beside(name)) is None:
                source.warn(f"left out the materials of {name!r}, which is not beside the file")
            elif found := _parse_library(decode(data), PureWindowsPath(name.strip('"')).parent, source):
                materials |= found
            else:
                source.warn(f"left out the materials of {name!r}, which defines none")
    return materials


def _parse_library(text: str, folder: PureWindowsPath, source: Source) -> dict[str, Material]:
    materials, current = {}, Material(folder)
    for line in text.split("\n"):
        match line.lower().split():
            case ["newmtl", *_]:
                current = materials[argument(line)] = Material(folder)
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

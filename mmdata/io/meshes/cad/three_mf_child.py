"""lib3mf's reading of a model, in the reader's child process."""

from typing import Any

import lib3mf
import numpy as np

from mmdata.errors import DataError
from mmdata.mesh.splitting.ragged import Array, Fields

_METERS = {
    "MicroMeter": 1e-6,
    "MilliMeter": 1e-3,
    "CentiMeter": 0.01,
    "Inch": 0.0254,
    "Foot": 0.3048,
    "Meter": 1.0,
}


def read_model(file: str) -> dict[str, Any]:
    """Return the objects that are built, by id, and under "build" the group of them all."""
    try:
        return _Model(file).contents()
    except lib3mf.ELib3MFException as error:
        raise DataError(f"is not valid 3MF: {error}") from None


class _Model:
    def __init__(self, file: str) -> None:
        self._model = lib3mf.get_wrapper().CreateModel()
        reader = self._model.QueryReader("3mf")
        reader.ReadFromFile(file)
        self._textures: dict[int, list[Any]] = {}
        self._losses: list[str] = []

    def contents(self) -> dict[str, Any]:
        items, waiting = self._model.GetBuildItems(), []
        objects: dict[str, Any] = {"build": {"children": []}}
        while items.MoveNext():
            item = items.GetCurrent()
            waiting.append(("build", item.GetObjectTransform(), item.GetObjectResource()))
        for parent, transform, child in waiting:
            if child.GetType() == lib3mf.ObjectType.Other:
                self._losses.append("left out objects that are not built, such as a slicer's modifiers")
                continue
            matrix = np.eye(4)
            matrix[:3] = _table([transform], "f4", 3).T
            objects[parent]["children"].append([matrix, key := str(child.GetUniqueResourceID())])
            if key in objects:
                continue
            objects[key] = self._mesh(child) if child.IsMeshObject() else {"children": []}
            if child.IsComponentsObject():
                components = map(child.GetComponent, range(child.GetComponentCount()))
                waiting += [(key, each.GetTransform(), each.GetObjectResource()) for each in components]
            elif not child.IsMeshObject():
                self._losses.append("left out objects that are not made of triangles")
        meters = _METERS[self._model.GetUnit().name]
        return {
            "objects": objects,
            "textures": self._textures,
            "losses": self._losses,
            "meters_per_unit": meters,
        }

    def _mesh(self, mesh: Any) -> Fields:
        if mesh.BeamLattice().GetBeamCount():
            self._losses.append("left out the beams of a lattice")
        if mesh.HasSlices(False):
            self._losses.append("left out an object's slices; its mesh may be only their bounding box")
        arrays = {
            "points": _table(mesh.GetVertices(), "f4", 3),
            "triangles": _table(mesh.GetTriangleIndices(), "u4", 3),
        }
        # A row for each triangle: a group of properties, and each corner's place in the group.
        properties = _table(mesh.GetAllTriangleProperties(), "u4", 4).copy()
        group, place, has_default = mesh.GetObjectLevelProperty()
        if has_default:
            properties[properties[:, 0] == 0] = group, place, place, place
        if not properties[:, 0].any():
            return arrays
        values = np.tile(np.array([255, 255, 255, 0, 0], np.float32), (len(properties), 3, 1))
        for group in set(properties[:, 0].tolist()) - {0}:
            chosen = properties[:, 0] == group
            places, inverse = np.unique(properties[chosen, 1:], return_inverse=True)
            values[chosen] = np.array(self._property_values(group, places.tolist()))[inverse]
        colors, uv = values[..., :3].astype(np.uint8), values[..., 3:]
        return arrays | {"groups": properties[:, 0], "colors": colors, "uv": uv}

    def _property_values(self, group: int, places: list[int]) -> list[list[float]]:
        """Return properties as red, green, blue, u and v."""
        match self._model.GetPropertyTypeByID(group).name:
            case "BaseMaterial":
                color_at = self._model.GetBaseMaterialGroupByID(group).GetDisplayColor
            case "Colors":
                color_at = self._model.GetColorGroupByID(group).GetColor
            case "TexCoord":
                coordinates = self._model.GetTexture2DGroupByID(group)
                if group not in self._textures:
                    self._textures[group] = _describe_texture(coordinates.GetTexture2D())
                return [[255, 255, 255, uv.U, uv.V] for uv in map(coordinates.GetTex2Coord, places)]
            case _:
                self._losses.append("left out the colours of mixed and layered materials")
                return [[255, 255, 255, 0, 0]] * len(places)
        return [[color.Red, color.Green, color.Blue, 0, 0] for color in map(color_at, places)]


def _describe_texture(texture: Any) -> list[Any]:
    file = texture.GetAttachment()
    wraps = [lib3mf.TextureTileStyle(style).name for style in texture.GetTileStyleUV()]
    return [file.GetPath(), np.array(file.WriteToBuffer(), np.uint8), *wraps]


def _table(structures: list[Any], dtype: str, width: int) -> Array:
    return np.frombuffer(b"".join(structures), dtype).reshape(-1, width)

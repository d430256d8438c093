"""Small mesh files, and measures to check them with."""

import io
import json
import struct

import numpy as np
from PIL import Image

SQUARE = [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]]
RED, GREEN, BLUE, WHITE = [255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 255]

# A square, and a triangle beside it.
HOUSE_POINTS = [*SQUARE, [0.5, 1.5, 0.25]]
HOUSE_CELLS = [[0, 1, 2], [0, 2, 3], [3, 2, 4]]
HOUSE_TEXT = {
    "obj": "# house\nv 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nv 0.5 1.5 0.25\nvt 0 0\nvn 0 0 1\n"
    "f 1/1/1 2/1/1 3/1/1 4/1/1\ng roof\nf -2/1/1 -3/1/1 -1/1/1\n",
    "off": "OFF\n# house\n5 2 0\n0 0 0\n1 0 0\n1 1 0\n0 1 0\n0.5 1.5 0.25\n4 0 1 2 3\n3 3 2 4 255 0 0\n",
    "ply": "ply\nformat ascii 1.0\ncomment house\nelement vertex 5\nproperty float x\nproperty float y\n"
    "property float z\nelement face 2\nproperty list uchar int vertex_indices\nproperty short zone\n"
    "end_header\n0 0 0\n1 0 0\n1 1 0\n0 1 0\n0.5 1.5 0.25\n4 0 1 2 3 7\n3 3 2 4 -8\n",
    "stl": "solid house\n"
    + "".join(
        "facet normal 0 0 1\nouter loop\n"
        + "".join("vertex {} {} {}\n".format(*HOUSE_POINTS[i]) for i in cell)
        + "endloop\nendfacet\n"
        for cell in HOUSE_CELLS
    )
    + "endsolid house\n",
}


def signed_areas(mesh):
    """The area of each triangle as seen from +z."""
    a, b, c = mesh.points.double().numpy()[mesh.cells.numpy()].transpose(1, 0, 2)
    return np.cross(b - a, c - a)[:, 2] / 2


def signed_volumes(mesh):
    corners = mesh.points.double().numpy()[mesh.cells.numpy()]
    return np.linalg.det(corners[:, 1:] - corners[:, :1]) / 6


def texture_png():
    """Red and green above, blue and white below."""
    file = io.BytesIO()
    Image.fromarray(np.array([[RED, GREEN], [BLUE, WHITE]], np.uint8)).save(file, "PNG")
    return file.getvalue()


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def npz(**arrays):
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()


def binary_ply_house(order="<"):
    name = {"<": "binary_little_endian", ">": "binary_big_endian"}[order]
    header = HOUSE_TEXT["ply"].split("end_header")[0].replace("ascii", name) + "end_header\n"
    faces = struct.pack(order + "B4ihB3ih", 4, 0, 1, 2, 3, 7, 3, 3, 2, 4, -8)
    return header.encode() + np.array(HOUSE_POINTS, order + "f4").tobytes() + faces


def binary_stl(triangles, header=b"", attributes=None):
    facets = [
        struct.pack("<12fH", 0, 0, 1, *np.ravel(triangle), attribute)
        for triangle, attribute in zip(triangles, attributes or [0] * len(triangles), strict=True)
    ]
    return header.ljust(80) + struct.pack("<I", len(facets)) + b"".join(facets)


class Gltf:
    """A document with one mesh in one node, to be changed through `json`, `primitive` and `node`."""

    def __init__(self, points=SQUARE, indices=(0, 1, 2, 0, 2, 3)):
        self.binary = b""
        self.json = {"asset": {"version": "2.0"}, "accessors": [], "bufferViews": []}
        self.primitive = {"attributes": {"POSITION": self.accessor(points)}}
        if indices is not None:
            self.primitive["indices"] = self.accessor(indices, "u2")
        self.node = {"mesh": 0}
        self.json |= {"meshes": [{"primitives": [self.primitive]}], "nodes": [self.node]}
        self.json["scenes"] = [{"nodes": [0]}]

    def view(self, data):
        self.json["bufferViews"].append(
            {"buffer": 0, "byteOffset": len(self.binary), "byteLength": len(data)}
        )
        self.binary += data + b"\0" * (-len(data) % 4)
        return len(self.json["bufferViews"]) - 1

    def accessor(self, values, dtype="f4", **more):
        values = np.array(values, dtype).reshape(len(values), -1)
        accessor = {
            "bufferView": self.view(values.tobytes()),
            "componentType": {"u1": 5121, "u2": 5123, "f4": 5126}[dtype],
            "count": len(values),
            "type": {1: "SCALAR", 2: "VEC2", 3: "VEC3", 4: "VEC4", 16: "MAT4"}[values.shape[1]],
        }
        self.json["accessors"].append(accessor | more)
        return len(self.json["accessors"]) - 1

    def add_texture(self, uv):
        self.primitive["attributes"]["TEXCOORD_0"] = self.accessor(uv)
        self.primitive["material"] = 0
        self.json["images"] = [{"bufferView": self.view(texture_png())}]
        self.json["textures"] = [{"source": 0}]
        self.json["materials"] = [{"pbrMetallicRoughness": {"baseColorTexture": {"index": 0}}}]

    def text(self, **buffer):
        return json.dumps({"buffers": [{"byteLength": len(self.binary), **buffer}]} | self.json).encode()

    def glb(self):
        text = self.text()
        text += b" " * (-len(text) % 4)
        chunks = struct.pack("<I4s", len(text), b"JSON") + text
        chunks += struct.pack("<I4s", len(self.binary), b"BIN") + self.binary
        return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks


HOUSES = {
    **{f"text.{extension}": text.encode() for extension, text in HOUSE_TEXT.items()},
    "little.ply": binary_ply_house("<"),
    "big.ply": binary_ply_house(">"),
    "binary.stl": binary_stl(np.array(HOUSE_POINTS)[HOUSE_CELLS], b"solid but binary"),
    "binary.glb": Gltf(HOUSE_POINTS, np.ravel(HOUSE_CELLS)).glb(),
}

HOUSE_VTK = (
    "# vtk DataFile Version 3.0\nhouse\nASCII\nDATASET POLYDATA\nPOINTS 5 float\n"
    "0 0 0\n1 0 0\n1 1 0\n0 1 0\n0.5 1.5 0.25\nPOLYGONS 2 9\n4 0 1 2 3\n3 3 2 4\n"
    "CELL_DATA 2\nSCALARS zone int\nLOOKUP_TABLE default\n7 -8\n"
)
GMSH_START = '$MeshFormat\n{} 0 8\n$EndMeshFormat\n$PhysicalNames\n1\n2 8 "the roof"\n$EndPhysicalNames\n'
HOUSE_GMSH_2 = (
    GMSH_START.format(2.2) + "$Nodes\n5\n50 0 0 0\n20 1 0 0\n30 1 1 0\n40 0 1 0\n10 0.5 1.5 0.25\n$EndNodes\n"
    "$Elements\n2\n1 3 2 7 1 50 20 30 40\n2 2 2 8 2 40 30 10\n$EndElements\n"
)
HOUSE_GMSH_4 = (
    GMSH_START.format(4.1) + "$Entities\n0 0 2 0\n1 0 0 0 1 1 0 1 7 0\n2 0 1 0 1 2 1 1 8 0\n$EndEntities\n"
    "$Nodes\n1 5 10 50\n2 1 0 5\n50\n20\n30\n40\n10\n0 0 0\n1 0 0\n1 1 0\n0 1 0\n0.5 1.5 0.25\n$EndNodes\n"
    "$Elements\n2 2 1 2\n2 1 3 1\n1 50 20 30 40\n2 2 2 1\n2 40 30 10\n$EndElements\n"
)

import struct

import pytest
import torch

from mmdata.errors import DataError
from mmdata.io.meshes.read import read_mesh
from mmdata.io.meshes.source import MeshFileWarning
from tests.io.meshes.samples import BLUE, GREEN, HOUSE_TEXT, HOUSES, RED, WHITE, texture_png

XYZ = "property float x;property float y;property float z"
SQUARE_LINES = "0 0 0;1 0 0;1 1 0;0 1 0"


def ply(header, body, format="ascii"):
    body = body.replace(";", "\n").encode() if isinstance(body, str) else body
    return f"ply;format {format} 1.0;{header};end_header;".replace(";", "\n").encode() + body


def one_vertex(properties, values):
    declared = ";".join(f"property {line}" for line in properties)
    return read_mesh(ply(f"element vertex 1;{XYZ};{declared}", f"0 0 0 {values}")).point_data


@pytest.mark.parametrize("name", ["text.ply", "little.ply", "big.ply"])
def test_triangles_inherit_the_fields_of_their_face(name):
    zones = read_mesh(HOUSES[name]).cell_data["zone"]
    assert (zones.tolist(), zones.dtype) == ([7, 7, -8], torch.int16)


def test_known_properties_are_grouped_and_the_rest_keep_their_names():
    names = ["uchar red", "uchar green", "uchar blue", "uchar alpha", "float nx", "float ny", "float nz"]
    names += ["float s", "float t", "double Pressure", "uint id", "list uchar float pair"]
    fields = one_vertex(names, "1 0 1 9 0 0 1 0.25 0.5 0.1 4294967295 2 5 6")
    assert {name: (values.tolist(), values.dtype) for name, values in fields.items()} == {
        "colors": ([[1, 0, 1]], torch.uint8),
        "alpha": ([9], torch.uint8),
        "normals": ([[0, 0, 1]], torch.float32),
        "uv": ([[0.25, 0.5]], torch.float32),
        "Pressure": ([0.1], torch.float64),
        "id": ([4294967295], torch.int64),
        "pair": ([[5, 6]], torch.float32),
    }


@pytest.mark.parametrize(
    ("kind", "values"), [("float", "1 0.2 0"), ("int", "255 51 0"), ("ushort", "65535 13107 0")]
)
def test_colors_of_any_scale_become_bytes(kind, values):
    fields = one_vertex([f"{kind} {name}" for name in ("red", "green", "blue")], values)
    assert fields["colors"].tolist() == [[255, 51, 0]]


def test_a_velocity_is_not_taken_for_texture_coordinates():
    assert set(one_vertex(["float u", "float v", "float w"], "1 2 3").keys()) == {"u", "v", "w"}


def test_an_alpha_without_colors_is_an_ordinary_field():
    assert one_vertex(["float alpha"], "0.5")["alpha"].tolist() == [0.5]


def test_faces_may_come_before_vertices_of_doubles():
    doubles = XYZ.replace("float", "double")
    header = f"element face 1;property list uchar uint vertex_index;element vertex 3;{doubles}"
    body = struct.pack("<B3I9d", 3, 2, 1, 0, 0.1, 0, 0, 0, 1, 0, 0, 0, 1)
    mesh = read_mesh(ply(header, body, "binary_little_endian"))
    assert (mesh.points[0].tolist(), mesh.cells.tolist()) == ([0.1, 0, 0], [[2, 1, 0]])


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_a_binary_body_may_start_with_a_line_feed(line_end):
    header = ply(f"element vertex 1;{XYZ.replace('float', 'uchar')}", b"", "binary_big_endian")
    assert read_mesh(header.replace(b"\n", line_end) + b"\n\r\n").points.tolist() == [[10, 13, 10]]


def test_strips_keep_one_winding_and_restart_at_minus_one():
    header = f"element vertex 4;{XYZ};element tristrips 1;property list int int vertex_indices"
    mesh = read_mesh(ply(header, f"{SQUARE_LINES};8 0 1 3 2 -1 1 2 3"))
    assert mesh.cells.tolist() == [[0, 1, 3], [3, 1, 2], [1, 2, 3]]


def test_edges_are_cells_only_where_there_are_no_faces():
    header = f"element vertex 4;{XYZ};element edge 1;property int vertex1;property int vertex2"
    assert read_mesh(ply(header, f"{SQUARE_LINES};1 3")).cells.tolist() == [[1, 3]]
    header += ";element face 1;property list uchar int vertex_indices"
    with pytest.warns(MeshFileWarning, match="left out the 'edge' element"):
        assert read_mesh(ply(header, f"{SQUARE_LINES};1 3;3 0 1 2")).cells.tolist() == [[0, 1, 2]]


def test_other_elements_become_global_data():
    header = f"element vertex 1;{XYZ};element camera 2;property float focal;property list uchar int seen"
    with pytest.warns(MeshFileWarning, match="'seen', whose lists differ in length"):
        mesh = read_mesh(ply(header, "0 0 0;35 1 0;50 0"))
    assert (mesh.n_cells, mesh.global_data["camera", "focal"].tolist()) == (0, [35, 50])


def test_a_texture_is_sampled_at_the_vertices(tmp_path):
    header = f"comment TextureFile my skin.png;element vertex 4;{XYZ};element face 1"
    header += ";property list uchar int vertex_indices;property list uchar float texcoord"
    (tmp_path / "a.ply").write_bytes(ply(header, f"{SQUARE_LINES};4 0 1 2 3 8 0 0 1 0 1 1 0 1"))
    with pytest.warns(MeshFileWarning, match=r"a\.ply: left out the texture 'my skin\.png'"):
        assert read_mesh(tmp_path / "a.ply").point_data["uv"].tolist() == [[0, 0], [1, 0], [1, 1], [0, 1]]
    (tmp_path / "my skin.png").write_bytes(texture_png())
    assert read_mesh(tmp_path / "a.ply").point_data["colors"].tolist() == [BLUE, WHITE, GREEN, RED]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("vertex 5", "vertex 999999999999", "ends before the 999999999999 'vertex' records"),
        ("face 2", "face 1", "more data than its header declares"),
        ("3 3 2 4", "3 3 2 5", "vertex index 5 is out of range"),
        ("3 3 2 4", "3 3 2 -1", "vertex index -1 is out of range"),
        ("3 3 2 4", "3 3 2 1.5", "must be a whole number, not 1.5"),
        ("3 3 2 4", "4000000000 3 2 4", "claims 4e\\+09 items"),
        ("1 1 0", "1 one 0", "line 14: expected a number, found 'one'"),
        ("float z", "quad z", "line 7: cannot understand 'property quad z'"),
        ("float z", "float y", "'y' twice"),
    ],
)
def test_a_body_that_disagrees_with_its_header_is_refused(old, new, reason):
    with pytest.raises(DataError, match=reason):
        read_mesh(HOUSE_TEXT["ply"].replace(old, new).encode())


def test_dark_byte_colours_keep_their_scale_beside_an_alpha_of_another_type():
    fields = one_vertex(["uchar red", "uchar green", "uchar blue", "float alpha"], "1 0 1 0.2")
    assert (fields["colors"].tolist(), fields["alpha"].tolist()) == ([[1, 0, 1]], [51])


def test_the_windows_spelling_of_nan_is_nan():
    assert one_vertex(["float curvature"], "1.#QNAN")["curvature"].isnan().tolist() == [True]

import pytest

from mmdata.errors import DataError
from mmdata.io.meshes.read import read_mesh
from mmdata.io.meshes.source import MeshFileWarning
from tests.io.meshes.samples import BLUE, GREEN, RED, SQUARE, WHITE, texture_png

VERTICES = "v 0 0 0;v 1 0 0;v 1 1 0;v 0 1 0"
UV = "vt 0 0;vt 1 0;vt 1 1;vt 0 1"


def read(text):
    return read_mesh(text.replace(";", "\n").encode(), file_type="obj")


def read_with_library(folder, text, library):
    (folder / "a.obj").write_text(f"mtllib my looks.mtl;{text}".replace(";", "\n"))
    (folder / "my looks.mtl").write_text(library.replace(";", "\n"))
    return read_mesh(folder / "a.obj")


def test_a_seam_splits_no_vertex_and_loses_no_coordinate():
    mesh = read(f"{VERTICES};v 9 9 9;{UV};f 1/1 2/2 3/3;f 1/2 3/3 4/4")
    assert mesh.points.tolist() == [*SQUARE, [9, 9, 9]]
    assert mesh.point_data["uv"].tolist() == [[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]]
    assert mesh.cell_data["corner_uv"].tolist() == [[[0, 0], [1, 0], [1, 1]], [[1, 0], [1, 1], [0, 1]]]


def test_normals_are_averaged_at_a_crease():
    mesh = read(f"{VERTICES};vn 3 0 0;vn 0 4 0;f 1//1 2//1 3//1;f 1//2 3//2 4//2")
    assert mesh.point_data["normals"][0].tolist() == pytest.approx([0.6, 0.8, 0])
    assert mesh.cell_data["corner_normals"][:, 0].tolist() == [[3, 0, 0], [0, 4, 0]]


def test_negative_indices_count_back_from_their_own_line():
    assert read(f"{VERTICES};f -3 -2 -1;{VERTICES};f -1 -2 1").cells.tolist() == [[1, 2, 3], [7, 6, 0]]


def test_faces_of_different_forms_may_be_mixed():
    mesh = read(f"{VERTICES};{UV};vn 0 0 1;f 1 2 3;f 1/1 2/2 3/3;f 1/0/1 2/0/1 4/0/1 # last")
    assert mesh.cells.tolist() == [[0, 1, 2], [0, 1, 2], [0, 1, 3]]


def test_a_backslash_continues_geometry_but_not_a_comment():
    mesh = read(f"# from C:\\models\\;{VERTICES};f 1 \\;2 \\ ;3")
    assert (mesh.points.tolist(), mesh.cells.tolist()) == (SQUARE, [[0, 1, 2]])


def test_a_cloud_keeps_its_colors_and_normals():
    mesh = read("vn 0 0 1;v 0 0 0 1 0.2 0;vn 0 1 0;v 1 0 0")
    assert mesh.n_cells == 0
    assert mesh.point_data["colors"].tolist() == [[255, 51, 0], WHITE]
    assert mesh.point_data["normals"].tolist() == [[0, 0, 1], [0, 1, 0]]


def test_polylines_are_cells_only_where_there_are_no_faces():
    assert read(f"{VERTICES};l 1 2 3;l 4 1").cells.tolist() == [[0, 1], [1, 2], [3, 0]]
    with pytest.warns(MeshFileWarning, match="left out 1 polylines"):
        assert read(f"{VERTICES};l 1 2;f 1 2 3").cells.tolist() == [[0, 1, 2]]


@pytest.mark.parametrize(
    ("line", "loss"),
    [("curv 0 1 1 2", "start with \\['curv'\\]"), ("f 1 2", "1 faces with fewer than 3 corners")],
)
def test_what_is_left_out_is_reported(line, loss):
    with pytest.warns(MeshFileWarning, match=loss):
        assert read(f"{VERTICES};{line};f 1 2 3").n_cells == 1


def test_objects_and_groups_are_numbered():
    fields = read(f"{VERTICES};f 1 2 3;o a;g top;f 1 2 3 4;g side;f 1 2 3;g top;f 1 2 3").cell_data
    assert fields["object"].tolist() == [-1, 0, 0, 0, 0]
    assert fields["group"].tolist() == [-1, 0, 0, 1, 0]


def test_a_vertex_takes_the_color_of_its_first_material(tmp_path):
    text = f"{VERTICES};usemtl Material #1;f 1 2 3;usemtl Material #2;f 1 3 4"
    mesh = read_with_library(tmp_path, text, "newmtl Material #1;Kd 1 0 0;newmtl Material #2;Kd 0 0 1")
    assert mesh.point_data["colors"].tolist() == [RED, RED, RED, BLUE]
    assert mesh.cell_data["material"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("texture", "colors"),
    [
        ("skin.png", [BLUE, WHITE, GREEN, RED]),
        ("C:\\Users\\me\\SKIN.PNG", [BLUE, WHITE, GREEN, RED]),
        ("-clamp off -s 0.4 0.4 1 -o 0.55 0 skin.png", [WHITE] * 4),
    ],
)
def test_a_texture_is_sampled_at_the_vertices(tmp_path, texture, colors):
    (tmp_path / "skin.png").write_bytes(texture_png())
    text = f"{VERTICES};{UV};usemtl a;f 1/1 2/2 3/3 4/4"
    mesh = read_with_library(tmp_path, text, f"newmtl a;Kd 0 0 0;map_Kd {texture}")
    assert mesh.point_data["colors"].tolist() == colors


def test_a_broken_texture_leaves_the_plain_color(tmp_path):
    (tmp_path / "skin.png").write_bytes(texture_png()[:45])
    text = f"{VERTICES};{UV};usemtl a;f 1/1 2/2 3/3 4/4"
    with pytest.warns(MeshFileWarning, match="not a readable image"):
        mesh = read_with_library(tmp_path, text, "newmtl a;Kd 0 1 0;map_Kd skin.png")
    assert mesh.point_data["colors"].tolist() == [GREEN] * 4


def test_a_missing_library_is_reported():
    with pytest.warns(MeshFileWarning, match=r"materials of 'a\.mtl'"):
        assert "colors" not in read(f"mtllib a.mtl;{VERTICES};usemtl a;f 1 2 3").point_data


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("f 1 2 5", "line 9: 'f 1 2 5' names a vertex out of range"),
        ("f 0 1 2", "names a vertex out of range"),
        ("f -5 1 2", "names a vertex out of range"),
        ("f 1/1 2/2 3/5", "names a 'vt' line out of range"),
        ("f 1 2", "line 9: the last face is unfinished"),
        ("f 1/1 2/2 3/", "the last face is unfinished"),
        ("v 1 2", "line 9: 'v 1 2' has too few numbers; the file may be cut off"),
    ],
)
def test_a_bad_line_is_named(line, reason):
    with pytest.raises(DataError, match=reason):
        read(f"{VERTICES};{UV};{line}")


def test_a_normal_that_windows_printed_as_no_number_spares_the_mesh():
    mesh = read(f"{VERTICES};vn 0 0 1;vn -1.#IND00 1.#QNAN0 -1.#IND;f 1//1 2//1 3//1 4//2")
    assert mesh.cells.tolist() == [[0, 1, 2], [0, 2, 3]]
    assert mesh.point_data["normals"].isnan().sum(dim=1).tolist() == [0, 0, 0, 3]

import pytest

from mmdata.errors import DataError
from mmdata.io.meshes.read import read_mesh
from mmdata.io.meshes.source import MeshFileWarning
from tests.io.meshes.samples import HOUSES, RED, WHITE

TRIANGLE = "0 0 0;1 0 0;0 1 0;3 0 1 2"


def read(text):
    return read_mesh(text.replace(";", "\n").encode(), file_type="off")


@pytest.mark.parametrize(
    "header", ["OFF;3 1 0", "OFF3 1 0", " OFF 3 1 # counts", "# title;OFF;;#;3 1 3", "3 1 0"]
)
def test_the_header_may_take_any_of_its_forms(header):
    assert read(f"{header};{TRIANGLE}").cells.tolist() == [[0, 1, 2]]


def test_the_keyword_says_what_follows_a_vertex():
    fields = read("STCNOFF;1 0 0;1 2 3 0 0 1 255 51 0 1 0.25 0.5").point_data
    assert {name: values.tolist() for name, values in fields.items()} == {
        "normals": [[0, 0, 1]],
        "colors": [[255, 51, 0]],
        "alpha": [255],
        "uv": [[0.25, 0.5]],
    }


def test_undeclared_columns_are_kept():
    assert read("OFF;1 0 0;1 2 3 4 5").point_data["extra"].tolist() == [[4, 5]]


def test_faces_without_a_color_are_white():
    assert read_mesh(HOUSES["text.off"]).cell_data["colors"].tolist() == [WHITE, WHITE, RED]


def test_lines_beyond_the_counts_are_reported():
    with pytest.warns(MeshFileWarning, match="left out 1 lines"):
        assert read(f"OFF;3 1 0;{TRIANGLE};3 2 1 0").n_cells == 1


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (f"OFF;3000000000000 1 0;{TRIANGLE}", "but has 4 lines for them"),
        (f"OFF;4 1 0;{TRIANGLE};3 0 1 2", "line 6: '3 0 1 2' should have 3 numbers"),
        (f"OFF;3 2 0;{TRIANGLE};3000000000 0 1 2", "fewer corners than it declares"),
        (f"OFF;3 2 0;{TRIANGLE};3 1 2 3", "vertex index 3 is out of range"),
        ("OFF BINARY;", "not supported"),
    ],
)
def test_counts_that_disagree_with_the_body_are_refused(text, reason):
    with pytest.raises(DataError, match=reason):
        read(text)

import pytest

from mmdata.errors import DataError
from mmdata.io.meshes.read import read_mesh
from mmdata.io.meshes.source import MeshFileWarning
from tests.io.meshes.samples import BLUE, HOUSE_CELLS, HOUSE_TEXT, RED, SQUARE, WHITE, binary_stl

TRIANGLE = SQUARE[:3]
TEXT = HOUSE_TEXT["stl"]


def test_only_equal_corners_are_welded():
    mesh = read_mesh(binary_stl([TRIANGLE, [[-0.0, 0, 0], [1, 1, 0], [1, 1e-20, 0]]]))
    assert mesh.cells.tolist() == [[0, 1, 2], [0, 2, 3]]
    assert mesh.cell_data["normals"].tolist() == [[0, 0, 1]] * 2


@pytest.mark.parametrize(
    ("header", "attributes", "colors"),
    [(b"", [0xFC00, 0], [RED, WHITE]), (b"COLOR=\0\0\xff\xff", [0x001F, 0x8000], [RED, BLUE])],
)
def test_both_color_conventions_are_read(header, attributes, colors):
    assert read_mesh(binary_stl([TRIANGLE] * 2, header, attributes)).cell_data["colors"].tolist() == colors


def test_other_attributes_are_kept():
    assert read_mesh(binary_stl([TRIANGLE] * 2, b"", [3, 4])).cell_data["attribute"].tolist() == [3, 4]


def test_solids_are_numbered_whatever_their_names():
    mesh = read_mesh((TEXT.replace("house", "vertex facet") + TEXT.upper()).encode())
    assert mesh.cells.tolist() == HOUSE_CELLS * 2
    assert mesh.cell_data["solid"].tolist() == [0, 0, 0, 1, 1, 1]


def test_unreadable_normals_do_not_cost_the_geometry():
    with pytest.warns(MeshFileWarning, match="left out the facet normals"):
        mesh = read_mesh(TEXT.replace("normal 0", "normal ******").encode())
    assert mesh.cells.tolist() == HOUSE_CELLS


def test_facets_beyond_the_count_are_reported():
    with pytest.warns(MeshFileWarning, match="left out 50 bytes"):
        read_mesh(binary_stl([TRIANGLE]) + b"x" * 50, file_type="stl")


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"solid".ljust(80) + b"\xff\xff\xff\xff" + binary_stl([TRIANGLE])[84:], "needs 214748364834"),
        (binary_stl([]), "holds no vertices"),
        (b"solid a\nendsolid a\n", "holds no vertices"),
        ((TEXT + TEXT[:200]).encode(), "does not end with 'endsolid'"),
        (TEXT.replace("vertex 1 0 0\n", "").encode(), "line 2: expected a facet with three vertices"),
        (TEXT.replace("vertex 1 0 0", "vertex 1 0").encode(), "expected a number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_incomplete_file_is_refused(data, reason):
    with pytest.raises(DataError, match=reason):
        read_mesh(data, file_type="stl")


def test_facets_after_a_count_that_was_never_filled_in_are_read():
    data = binary_stl([TRIANGLE, [SQUARE[0], *SQUARE[2:]]])
    with pytest.warns(MeshFileWarning, match="declares no facets"):
        mesh = read_mesh(data[:80] + bytes(4) + data[84:], file_type="stl")
    assert (mesh.points.tolist(), mesh.cells.tolist()) == (SQUARE, [[0, 1, 2], [0, 2, 3]])

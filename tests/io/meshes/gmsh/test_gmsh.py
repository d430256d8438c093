import sys

import numpy as np
import pytest

from mmdata.errors import DataError
from mmdata.io.meshes.read import read_mesh
from mmdata.io.meshes.source import MeshFileWarning
from tests.io.meshes.samples import HOUSE_CELLS, HOUSE_GMSH_2, HOUSE_GMSH_4, HOUSE_POINTS, signed_volumes

meshio = pytest.importorskip("meshio")
pytestmark = pytest.mark.filterwarnings("error::mmdata.io.meshes.source.MeshFileWarning")


def field(kind, step, records):
    return f'${kind}\n1\n"heat"\n1\n0.0\n3\n{step}\n1\n{len(records)}\n' + "\n".join(
        [*records, f"$End{kind}\n"]
    )


@pytest.mark.parametrize("text", [HOUSE_GMSH_2, HOUSE_GMSH_4], ids=["2.2", "4.1"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", " \n\n"])
def test_nodes_keep_the_order_of_the_file_and_fields_follow_their_tags(text, line_end):
    text += field("NodeData", 0, ["10 1.5", "20 2.5", "40 4.5", "50 5.5"])
    text += field("ElementData", 0, ["2 20", "1 10"])
    mesh = read_mesh(text.replace("\n", line_end).encode())
    assert (mesh.points.tolist(), mesh.cells.tolist()) == (HOUSE_POINTS, HOUSE_CELLS)
    np.testing.assert_equal(mesh.point_data["heat"].numpy(), [5.5, 2.5, np.nan, 4.5, 1.5])
    assert mesh.cell_data["heat"].tolist() == [10, 10, 20]
    assert mesh.cell_data["gmsh:physical"].tolist() == [7, 7, 8]
    assert mesh.global_data["gmsh:physical_names", "the roof"].tolist() == [8, 2]


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("version", ["2.2", "4.0", "4.1"])
def test_every_version_reads_as_text_and_binary(tmp_path, version, binary):
    points = [(x, y, z) for z in (0.0, 6.0) for x, y in ((0, 0), (1, 0), (0, 1))]
    # meshio writes the fields of a text file with NumPy's repr.
    heat = {"heat": np.arange(18.0).reshape(6, 3)} if binary else {}
    meshio.gmsh.write(tmp_path / "a.msh", meshio.Mesh(points, [("wedge", [range(6)])], heat), version, binary)
    mesh = read_mesh(tmp_path / "a.msh")
    assert signed_volumes(mesh) == pytest.approx([1, 1, 1])
    np.testing.assert_equal(mesh.point_data.numpy(), heat)


def test_the_last_time_step_is_kept_with_a_warning():
    steps = field("ElementData", 0, ["1 1", "2 2"])
    steps += field("ElementData", 1, ["1 3"]) + field("ElementData", 1, ["2 4"])
    with pytest.warns(MeshFileWarning, match="earlier time steps of 'heat'"):
        assert read_mesh((HOUSE_GMSH_2 + steps).encode()).cell_data["heat"].tolist() == [3, 3, 4]


def test_another_time_can_be_chosen():
    step = '$ElementData\n1\n"{}"\n1\n{}\n3\n{}\n1\n2\n1 {value}\n2 {value}\n$EndElementData\n'
    steps = [("heat", 0.5, 0), ("heat", 1.5, 1), ("mass", 0, 0)]
    data = (HOUSE_GMSH_2 + "".join(step.format(*each, value=i) for i, each in enumerate(steps))).encode()
    fields = read_mesh(data, time=0.5).cell_data
    assert (fields["heat"].tolist(), fields["mass"].tolist()) == ([0] * 3, [2] * 3)
    with pytest.raises(DataError, match=r"There are: 0\.5, 1\.5"):
        read_mesh(data, time=0)


def test_an_element_that_is_repeated_for_a_second_group_is_reported():
    text = HOUSE_GMSH_2.replace("$Elements\n2", "$Elements\n3")
    text = text.replace("$EndEl", "3 2 2 9 2 40 30 10\n$EndEl")
    with pytest.warns(MeshFileWarning, match="1 cells repeat others"):
        assert read_mesh(text.encode()).cell_data["gmsh:physical"].tolist() == [7, 7, 8, 9]


def test_elements_outside_any_physical_group_get_zero_and_the_others_keep_theirs():
    mesh = read_mesh(HOUSE_GMSH_4.replace(" 1 7 0\n", " 0 0\n").encode())
    assert mesh.cell_data["gmsh:physical"].tolist() == [0, 0, 8]
    assert mesh.global_data["gmsh:physical_names", "the roof"].tolist() == [8, 2]


def test_an_entity_is_told_from_those_of_other_dimensions_with_its_tag():
    others = "1 1 2 1\n1 0 0 0 1 3\n1 0 0 0 1 0 0 2 4 5 2 1 -1\n"
    text = HOUSE_GMSH_4.replace("0 0 2 0\n", others).replace("$EndEnt", "2 0 0 0 1 1 1 1 6 1 2\n$EndEnt")
    assert read_mesh(text.encode()).cell_data["gmsh:physical"].tolist() == [7, 7, 8]


def test_a_binary_file_has_its_physical_groups(tmp_path):
    tags = {"gmsh:physical": [[7], [8]], "gmsh:geometrical": [[1], [2]]}
    owners = {"gmsh:dim_tags": [[2, 1]] * 4 + [[2, 2]]}
    house = meshio.Mesh(HOUSE_POINTS, [("quad", [[0, 1, 2, 3]]), ("triangle", [[3, 2, 4]])], owners, tags)
    meshio.gmsh.write(tmp_path / "a.msh", house, "4.1", binary=True)
    assert read_mesh(tmp_path / "a.msh").cell_data["gmsh:physical"].tolist() == [7, 7, 8]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (HOUSE_GMSH_2[:-20], r"\$Elements has no \$EndElements; the file may be cut off"),
        (HOUSE_GMSH_2[: HOUSE_GMSH_2.index("$Elements")], r"has 0 \$Elements sections"),
        (HOUSE_GMSH_2.replace("$Nodes\n5", "$Nodes\n5000000000"), r"\$Nodes holds less than it declares"),
        (HOUSE_GMSH_2.replace("$Elements\n2", "$Elements\n1"), "declares 1 elements, but has 2 lines"),
        (HOUSE_GMSH_2.replace("40 30 10", "40 30 0"), "node 0 is out of range"),
        (HOUSE_GMSH_2.replace("40 30 10", "40 30"), r"\$Elements holds less than it declares"),
        (HOUSE_GMSH_2.replace("0.25", "nan"), "non-finite"),
        (HOUSE_GMSH_2.replace("0.25", "0,25"), "line 14: expected a number"),
        (HOUSE_GMSH_4.replace("40 30 10", "40 30 11"), "node 11 is out of range"),
        (HOUSE_GMSH_4.replace("40 30 10", "40 30 99"), "node 99 is out of range"),
        (HOUSE_GMSH_4.replace("1 5 10 50", "1 6 10 50"), "declares 6 nodes or elements, but holds 5"),
        ("some other mesh", r"expected a section such as \$Nodes"),
    ],
    ids=lambda value: value[-12:],
)
def test_a_bad_file_is_refused_in_silence(capfd, text, reason):
    with pytest.raises(DataError, match=reason):
        read_mesh(text.encode(), file_type="msh")
    assert capfd.readouterr() == ("", "")


def test_a_missing_extra_is_named_with_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "meshio", None)
    with pytest.raises(DataError, match=r"`pip install '\.\[meshio\]'` in mmdata's folder"):
        read_mesh(HOUSE_GMSH_2.encode())

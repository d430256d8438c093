import sys

import numpy as np
import pytest
import torch

from mmdata.errors import DataError
from mmdata.io.meshes.read import read_mesh
from mmdata.io.meshes.source import MeshFileWarning
from tests.io.meshes.samples import HOUSE_CELLS, HOUSE_POINTS, HOUSE_VTK, signed_areas, signed_volumes

pv = pytest.importorskip("pyvista")
pytestmark = pytest.mark.filterwarnings("error::mmdata.io.meshes.source.MeshFileWarning")

GRID = "# vtk DataFile Version 3.0\ngrid\nASCII\nDATASET STRUCTURED_POINTS\nDIMENSIONS {}\nORIGIN 0 0 0\n"
HOUSE_GRID = HOUSE_VTK.replace("POLYDATA", "UNSTRUCTURED_GRID").replace("POLYGONS", "CELLS")
PIECE = """<Piece NumberOfPoints="3" NumberOfCells="1">
<Points><DataArray type="Float32" NumberOfComponents="3" format="ascii">0 0 {0} 1 0 {0} 0 1 {0}</DataArray>
</Points><CellData><DataArray type="UInt16" Name="zone" format="ascii">{0}</DataArray></CellData>
<Cells><DataArray type="Int32" Name="connectivity" format="ascii">0 1 2</DataArray>
<DataArray type="Int32" Name="offsets" format="ascii">3</DataArray>
<DataArray type="UInt8" Name="types" format="ascii">5</DataArray></Cells></Piece>"""
PIECES = (
    '<VTKFile type="UnstructuredGrid" version="0.1"><UnstructuredGrid>'
    f"{PIECE.format(7)}{PIECE.format(8)}</UnstructuredGrid></VTKFile>"
)


def saved(dataset, path, **options):
    dataset.save(path, **options)
    return path.read_bytes()


def two_boxes():
    grid = pv.ImageData(dimensions=(3, 2, 2), spacing=(1, 2, 3))
    grid.point_data["flow speed"] = np.arange(36.0).reshape(12, 3)
    grid.cell_data["zone"] = np.array([4, 5], np.int32)
    return grid


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize(
    ("cast", "extension"),
    [
        ("copy", "vti"),
        ("copy", "vtk"),
        ("cast_to_rectilinear_grid", "vtr"),
        ("cast_to_structured_grid", "vts"),
        ("cast_to_structured_grid", "vtk"),
        ("cast_to_unstructured_grid", "vtu"),
        ("cast_to_unstructured_grid", "vtk"),
    ],
)
def test_every_kind_of_grid_keeps_its_points_and_fields(tmp_path, cast, extension, binary):
    grid, path = two_boxes(), tmp_path / f"grid.{extension}"
    data = saved(getattr(grid, cast)(), path, binary=binary)
    mesh = read_mesh(path)
    assert mesh.points.tolist() == grid.points.tolist()
    assert mesh.point_data["flow speed"].tolist() == grid["flow speed"].tolist()
    assert mesh.cell_data["zone"].tolist() == [4] * 6 + [5] * 6
    assert signed_volumes(mesh) == pytest.approx([1] * 12)
    assert read_mesh(data) == mesh


@pytest.mark.parametrize("encode", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-16")])
def test_polygons_inherit_their_cell_data(encode):
    mesh = read_mesh(encode(HOUSE_VTK))
    assert (mesh.points.tolist(), mesh.cells.tolist()) == (HOUSE_POINTS, HOUSE_CELLS)
    assert mesh.cell_data["zone"].tolist() == [7, 7, -8]


def test_the_highest_dimension_is_kept_with_a_warning(tmp_path):
    dart = [(0.0, 0, 0), (2, 1, 0), (4, 0, 0), (2, 3, 0)]
    surface = pv.PolyData(dart, verts=[1, 0], lines=[2, 0, 1], faces=[4, 0, 1, 2, 3], strips=[4, 0, 1, 3, 2])
    surface.cell_data["part"] = ["dot", "line", "dart", "strip"]
    surface.field_data["time"] = [0.5]
    with pytest.warns(MeshFileWarning, match="dimension 2 and left out 2 of lower"):
        mesh = read_mesh(saved(surface, tmp_path / "mixed.vtp"))
    assert signed_areas(mesh) == pytest.approx([2] * 4)
    assert list(mesh.cell_data["part"]) == ["dart", "dart", "strip", "strip"]
    assert mesh.global_data["time"].tolist() == [0.5]


def test_the_cell_data_of_a_cloud_goes_to_its_points(tmp_path):
    cloud = pv.PolyData(np.eye(3), verts=[1, 2, 2, 0, 1])
    cloud.cell_data["mass"] = [5, 6]
    mesh = read_mesh(saved(cloud, tmp_path / "cloud.vtp"))
    assert (mesh.n_cells, mesh.point_data["mass"].tolist()) == (0, [6, 6, 5])


def test_a_grid_with_fields_may_leave_out_its_spacing():
    text = GRID.format("2 1 1") + "POINT_DATA 2\nSCALARS heat int\nLOOKUP_TABLE default\n7 8"
    assert read_mesh(text.encode()).points.tolist() == [[0, 0, 0], [1, 0, 0]]


def test_pieces_are_joined():
    mesh = read_mesh(PIECES.encode())
    assert mesh.cells.tolist() == [[0, 1, 2], [3, 4, 5]]
    assert (mesh.cell_data["zone"].tolist(), mesh.cell_data["zone"].dtype) == ([7, 8], torch.int32)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (HOUSE_VTK.replace("POINTS 5", "POINTS 2000000000"), "damaged|claims more"),
        (HOUSE_VTK.replace("3 3 2 4", "3 3 2 5"), "index 5 is out of range"),
        (HOUSE_VTK.replace("0.25", "nan"), "non-finite|damaged"),
        (HOUSE_VTK[:-4], "cut off"),
        (HOUSE_VTK[: HOUSE_VTK.index("3 3 2 4")], "cut off"),
        (HOUSE_VTK[: HOUSE_VTK.index("_TABLE")], "cut off"),
        (HOUSE_VTK[: HOUSE_VTK.index("\nSCALARS")], "ends where a field should start"),
        (HOUSE_VTK.replace("LOOKUP_TABLE default\n", ""), "damaged"),
        (HOUSE_GRID.split("CELLS")[0], "without CELLS"),
        (
            HOUSE_GRID.split("CELL_DATA")[0],
            "CELL_TYPES",
        ),
        (GRID.format("1000 1000 1000") + "SPACING 1 1 1", "holds no data for them"),
        (PIECES[:-30], "cut off"),
        (PIECES.replace('Points="3"', 'Points="4"'), "damaged"),
        (PIECES.replace('Cells="1"', 'Cells="2000000000"'), "damaged|claims more"),
        (PIECES.replace(">3<", ">300<"), "damaged"),
        (PIECES.replace("0 1 2<", "0 1 9<"), "out of range"),
        (PIECES.replace('"UnstructuredGrid"', '"PUnstructuredGrid"'), "holds a VTK PUnstructuredGrid"),
        ("<html>404</html>", "is not a VTK file"),
    ],
    ids=lambda value: value[-12:],
)
def test_a_bad_file_is_refused_in_silence(capfd, text, reason):
    with pytest.raises(DataError, match=reason):
        read_mesh(text.encode(), file_type="vtk")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("extension", ["vtk", "vtu"])
def test_a_cut_file_never_gives_a_part_of_its_cells_or_of_a_field(tmp_path, extension):
    data = saved(two_boxes().cast_to_unstructured_grid(), tmp_path / f"grid.{extension}")
    whole, n_refused = read_mesh(data), 0
    for size in (sizes := [*range(1, len(data), len(data) // 60), len(data) - 2, len(data) - 3]):
        try:
            mesh = read_mesh(data[:size], file_type=extension)
        except DataError:
            n_refused += 1
        else:
            assert mesh in (whole, whole.replace(point_data={}), whole.replace(point_data={}, cell_data={}))
    assert n_refused > 0.9 * len(sizes)


def test_a_grid_that_its_pieces_do_not_fill_is_refused(tmp_path):
    data = saved(two_boxes(), tmp_path / "grid.vti")
    with pytest.raises(DataError, match="lack 4 points"):
        read_mesh(data.replace(b'WholeExtent="0 2', b'WholeExtent="0 3'))


def test_a_missing_extra_is_named_with_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyvista", None)
    with pytest.raises(DataError, match=r"`pip install '\.\[vtk\]'` in mmdata's folder"):
        read_mesh(HOUSE_VTK.encode())


def test_lists_with_no_cells_are_read_past():
    text = HOUSE_VTK.replace("POLYGONS", "VERTICES 0 0\nLINES 0 0\n\nPOLYGONS")
    assert read_mesh(text.encode()).cells.tolist() == HOUSE_CELLS


def test_blanked_cells_are_left_out_and_called_so(tmp_path):
    two_boxes().cast_to_structured_grid().hide_cells([0]).save(tmp_path / "a.vts")
    with pytest.warns(MeshFileWarning, match="left out 1 cells that are empty or blanked"):
        mesh = read_mesh(tmp_path / "a.vts")
    assert (mesh.cell_data["zone"].unique().tolist(), signed_volumes(mesh).sum()) == ([5], pytest.approx(6))


def test_ghost_cells_are_reported():
    text = PIECES.replace('"UInt16" Name="zone"', '"UInt8" Name="vtkGhostType"')
    with pytest.warns(MeshFileWarning, match="1 cells are hidden, or repeat"):
        mesh = read_mesh(text.replace(">7<", ">0<").replace(">8<", ">1<").encode())
    assert mesh.cell_data["vtkGhostType"].tolist() == [0, 1]


def test_ghost_marks_on_a_structured_grid_are_no_repeats(tmp_path):
    grid = two_boxes()
    grid.cell_data["vtkGhostType"] = np.array([0, 1], np.uint8)
    assert signed_volumes(read_mesh(saved(grid, tmp_path / "a.vti"))).sum() == pytest.approx(12)

import sys

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

from mmdata import DataError, Mesh

# The last point repeats the first, and no cell uses it.
POINTS = np.array([[0.0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0]])
COLORS = np.arange(15, dtype=np.uint8).reshape(5, 3)
POINT_DATA = {"colors": COLORS, "heat": np.arange(5.0), "normals": np.eye(3)[[0, 1, 2, 0, 1]]}
TRIANGLES = [[0, 1, 2], [0, 3, 1]]


@pytest.fixture
def pv():
    return pytest.importorskip("pyvista")


def with_fields(cells):
    cell_data = {"zone": np.arange(len(cells)), "wet": np.ones(len(cells), bool)} if cells else None
    return Mesh(POINTS, cells, POINT_DATA, cell_data, {"mach": np.array([0.3])})


@pytest.mark.parametrize(
    "mesh",
    [
        with_fields(TRIANGLES),
        with_fields(None),
        Mesh(POINTS),
        Mesh(POINTS, TRIANGLES),
        Mesh(POINTS, TRIANGLES, None, {"colors": COLORS[:2], "alpha": COLORS[:2, 0]}),
        Mesh(POINTS, TRIANGLES, {"colors": COLORS}, {"colors": COLORS[:2]}),
    ],
)
def test_a_mesh_comes_back_from_trimesh(mesh):
    assert Mesh.from_trimesh(Mesh.to_trimesh(mesh)) == mesh


def test_trimesh_sees_the_colors_and_normals():
    theirs = Mesh.to_trimesh(with_fields(TRIANGLES))
    assert theirs.visual.vertex_colors.tolist() == [[*color, 255] for color in COLORS.tolist()]
    assert (theirs.vertex_normals.tolist(), theirs.area) == (POINT_DATA["normals"].tolist(), 1)


def test_a_texture_is_sampled_at_the_vertices():
    picture = Image.fromarray(COLORS[None, :2])
    theirs = trimesh.Trimesh(POINTS[:3], TRIANGLES[:1], process=False)
    theirs.visual = trimesh.visual.TextureVisuals([[0, 0], [0.9, 0], [0, 0.9]], image=picture)
    assert Mesh.from_trimesh(theirs).point_data["colors"].tolist() == COLORS[[0, 1, 0]].tolist()


def test_an_attribute_of_another_length_is_left_out_with_a_warning():
    theirs = Mesh.to_trimesh(Mesh(POINTS, TRIANGLES))
    theirs.vertex_attributes["old"] = np.zeros(4)
    with pytest.warns(UserWarning, match="'old'.*do not have 5 rows"):
        assert Mesh.from_trimesh(theirs) == Mesh(POINTS, TRIANGLES)


def test_a_scene_is_joined_with_its_transforms():
    scene = trimesh.Scene()
    for x in (0, 5):
        scene.add_geometry(
            trimesh.creation.box(), transform=trimesh.transformations.translation_matrix([x, 0, 0])
        )
    mesh = Mesh.from_trimesh(scene)
    assert (mesh.n_cells, mesh.points[:, 0].unique().tolist()) == (24, [-0.5, 0.5, 4.5, 5.5])


def test_the_parts_of_a_scene_keep_their_fields_whatever_kind_the_others_have():
    def triangle(**fields):
        return trimesh.Trimesh(POINTS[:3], [[0, 1, 2]], process=False, **fields)

    texture = trimesh.visual.TextureVisuals(np.zeros((3, 2)), image=Image.new("RGB", (2, 2), (200, 100, 50)))
    parts = [
        triangle(vertex_colors=COLORS[:3], vertex_attributes={"heat": np.array([1.0, 2, 3])}),
        triangle(visual=texture),
        triangle(face_colors=[[9, 8, 7, 255]], face_attributes={"zone": np.array([4])}),
        trimesh.PointCloud(POINTS[3:4], [[1, 1, 1, 255]]),
    ]
    mesh, white = Mesh.from_trimesh(trimesh.Scene(parts)), [[255] * 3]
    assert mesh.cells.tolist() == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]
    expected = COLORS[:3].tolist() + [[200, 100, 50]] * 3 + white * 3 + [[1, 1, 1]]
    assert mesh.point_data["colors"].tolist() == expected
    assert mesh.point_data["heat"].tolist() == [1, 2, 3] + [0] * 7
    assert mesh.cell_data["colors"].tolist() == [*white, *white, [9, 8, 7]]
    assert mesh.cell_data["zone"].tolist() == [0, 0, 4]


def test_a_mirrored_and_stretched_part_keeps_facing_along_its_normals():
    slope = trimesh.Trimesh(POINTS[1:4], [[0, 1, 2]], vertex_normals=np.full((3, 3), 3**-0.5), process=False)
    scene = trimesh.Scene()
    scene.add_geometry(slope, transform=np.diag([-2.0, 1, 1, 1]))
    mesh = Mesh.from_trimesh(scene)
    a, b, c = mesh.points[mesh.cells[0]].numpy()
    assert np.cross(b - a, c - a).tolist() == [-1, 2, 2]
    np.testing.assert_allclose(mesh.point_data["normals"], [[-1 / 3, 2 / 3, 2 / 3]] * 3, rtol=1e-6)
    assert slope.vertex_normals[0, 0] > 0


@pytest.mark.parametrize("cells", [None, [[0, 1], [3, 1]], TRIANGLES, [[0, 1, 2, 3], [0, 2, 1, 3]]])
def test_a_mesh_comes_back_from_pyvista(pv, cells):
    assert Mesh.from_pyvista(Mesh.to_pyvista(with_fields(cells))) == with_fields(cells)


def test_pyvista_gets_flat_names_rows_and_three_coordinates(pv):
    fields = {"flow": {"stress": torch.ones(3, 2, 2, dtype=torch.bfloat16)}, "name": ["a", "b", "c"]}
    dataset = Mesh.to_pyvista(Mesh([[0, 0], [2, 0], [0, 1]], [[0, 1, 2]], fields, None, {"case": "wing"}))
    assert (dataset.area, dataset.points[1].tolist()) == (1, [2, 0, 0])
    assert (dataset["flow/stress"].shape, dataset["name"].tolist()) == ((3, 4), ["a", "b", "c"])
    assert Mesh.from_pyvista(dataset).global_data["case"] == ["wing"]


def test_pyvista_cells_are_split_and_lower_ones_reported(pv):
    grid = pv.ImageData(dimensions=(3, 2, 2))
    grid.cell_data["zone"] = [4, 5]
    assert Mesh.from_pyvista(grid).cell_data["zone"].tolist() == [4] * 6 + [5] * 6
    with pytest.warns(UserWarning, match="left out 1 of lower dimension"):
        assert Mesh.from_pyvista(pv.PolyData(POINTS, faces=[3, 0, 1, 2], lines=[2, 0, 3])).n_cells == 1


def test_no_memory_is_shared(pv):
    mesh = Mesh(POINTS.copy(), TRIANGLES, {"heat": np.zeros(5)})
    dataset, theirs = Mesh.to_pyvista(mesh), Mesh.to_trimesh(mesh)
    copies = [mesh, Mesh.from_pyvista(dataset), Mesh.from_trimesh(theirs)]
    for array in (dataset.points, dataset["heat"], theirs.vertices, theirs.vertex_attributes["heat"]):
        array += 1
    assert copies == [Mesh(POINTS, TRIANGLES, {"heat": np.zeros(5)})] * 3


@pytest.mark.parametrize(
    ("convert", "value", "reason"),
    [
        (Mesh.to_trimesh, Mesh(POINTS, [[0, 1, 2, 3]]), "have 4 corners"),
        (Mesh.to_trimesh, Mesh(np.eye(4)), "at most 3 dimensions"),
        (Mesh.to_pyvista, Mesh(POINTS, [[0, 1, 5]]), "index 5 is out of range"),
        (Mesh.to_pyvista, Mesh(POINTS, None, {"a/b": POINTS, "a": {"b": POINTS}}), "both be named 'a/b'"),
        (Mesh.from_trimesh, "a.ply", "not a str"),
        (Mesh.from_pyvista, "a.vtu", "not a str"),
    ],
)
def test_what_cannot_be_converted_is_refused(pv, convert, value, reason):
    with pytest.raises(DataError, match=reason):
        convert(value)


def test_a_missing_extra_is_named_with_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyvista", None)
    with pytest.raises(DataError, match=r"pip install '\.\[vtk\]'"):
        Mesh.to_pyvista(Mesh(POINTS))

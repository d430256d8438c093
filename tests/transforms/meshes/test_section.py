"""CutPlane, against areas, lengths and linear fields that are known exactly."""

import itertools
import math

import numpy as np
import pytest
import torch

import mmdata
from mmdata import DataError, DomainMesh, Mesh
from mmdata.config.components import instantiate
from mmdata.transforms import Compose, CutPlane, RandomRotate
from tests.samples import bytes_transform
from tests.shapes import SLOPE, grid, textured_sign


def box():
    """The outward triangles of the unit cube."""
    quads = [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]]
    cells = [triangle for a, b, c, d in quads for triangle in ([a, b, c], [a, c, d])]
    return Mesh(list(itertools.product([0.0, 1.0], repeat=3)), cells, cell_data={"id": torch.arange(12)})


def joined(first, second):
    cells = torch.cat([first.cells, second.cells + first.n_points])
    return Mesh(torch.cat([first.points, second.points]), cells)


def areas(mesh, normal=(0, 0, 1)):
    a, b, c = mesh.points.double()[mesh.cells.T].numpy()
    return np.cross(b - a, c - a) @ normal / np.linalg.norm(normal) / 2


def length(mesh):
    return float(mesh.points[mesh.cells].diff(dim=1).norm(dim=2).sum())


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(
    ("origin", "normal", "area"),
    [
        ([0, 0, 0.3], [0, 0, 1], 1),
        (None, [0, 0, 2], 1),
        ([0, 0, 0], [0, 0, 1], 1),
        ([1, 0, 0], [1, 0, 0], 1),
        (None, [1, -1, 0], math.sqrt(2)),
        (None, [1, 1, 0], math.sqrt(2)),
        (None, [1, 1, 1], 0.75 * math.sqrt(3)),
        ([1, 0, 0], [1, 1, 1], math.sqrt(3) / 2),
        (None, [0.1, 0.2, 1], math.sqrt(1.05)),
    ],
)
def test_a_section_is_one_oriented_sheet_with_the_exact_area_and_field(origin, normal, area, side):
    normal = np.multiply(normal, side)
    cut = CutPlane(origin, normal)(grid())
    assert areas(cut, normal).min() > 0
    assert areas(cut, normal).sum() == pytest.approx(area, rel=1e-12)
    assert (cut.points.numpy() - (origin or 0.5)) @ normal == pytest.approx(0, abs=1e-12)
    assert cut.point_data["p"].tolist() == pytest.approx((cut.points @ SLOPE).tolist(), abs=1e-12)
    edges = {frozenset(pair) for cell in cut.cells.tolist() for pair in itertools.combinations(cell, 2)}
    assert cut.n_points - len(edges) + cut.n_cells == 1
    assert cut.global_data["mach"] == 2


def test_labels_come_from_the_nearer_end_and_cell_fields_from_the_cut_cell():
    corners = [[0, 0, 0], [4, 0, 4], [0, 4, 2], [0, 0, 1]]
    colors = np.array([[0] * 3, [200] * 3, [100] * 3, [40] * 3], np.uint8)
    fields = {"tags": {"wall": np.array([5, 6, 7, 8], np.uint16)}, "colors": colors, "name": "steel"}
    cut = CutPlane([0, 0, 0.75])(Mesh(corners, [[0, 1, 2, 3]], fields, {"zone": [9]}))
    assert cut.points.tolist() == [[0.75, 0, 0.75], [0, 1.5, 0.75], [0, 0, 0.75]]
    assert cut.point_data["tags", "wall"].tolist() == [5, 5, 8]
    assert cut.point_data["colors"][:, 0].tolist() == [38, 38, 30]
    assert (cut.point_data["name"], cut.cell_data["zone"].tolist()) == ("steel", [9])


@pytest.mark.parametrize(("side", "heights"), [(1, {0.5, 1}), (-1, {0, 0.5})])
def test_a_shared_face_has_the_fields_of_the_cell_that_the_normal_points_into(side, heights):
    mesh = grid()
    cut = CutPlane(normal=[0, 0, side])(mesh)
    assert set(mesh.points[mesh.cells[cut.cell_data["id"]], 2].flatten().tolist()) == heights
    assert cut.points.tolist() == mesh.points[cut.point_data["id"]].tolist()


@pytest.mark.parametrize("side", [1, -1])
def test_a_step_between_blocks_that_do_not_match_is_covered_once(side):
    step = joined(grid(xs=[2, 1, 0], ys=[0, 1], zs=[0, 0.5]), grid(zs=[0.5, 1]))
    assert areas(CutPlane(normal=[0, 0, side])(step)).sum() == 2 * side


def test_a_flat_tetrahedron_between_two_layers_adds_nothing():
    points = [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1], [0, 0, -1]]
    cells = [[0, 1, 2, 4], [0, 2, 3, 4], [0, 1, 2, 3], [0, 1, 3, 5], [1, 2, 3, 5]]
    for kept in (cells, cells[:3], cells[2:]):
        assert areas(CutPlane()(Mesh(points, kept))).tolist() == [0.5, 0.5]


@pytest.mark.parametrize("height", [0.1, 0.7])
def test_rounding_does_not_hide_an_outer_face(height):
    mesh = grid(zs=[0.1, 0.7], dtype=torch.float32)
    assert areas(CutPlane([0, 0, height])(mesh)).sum() == 1
    turn = torch.linalg.qr(torch.randn(3, 3, generator=torch.Generator().manual_seed(0)).double()).Q
    cut = CutPlane(height * turn[2], turn[2])(mesh.replace(points=mesh.points @ turn.float()))
    assert areas(cut, turn[2].numpy()).sum() == pytest.approx(1, rel=1e-6)


def test_a_boundary_layer_is_not_taken_for_rounding():
    mesh = grid(xs=[0, 1000], zs=[0, 1e-6, 2e-6, 1], dtype=torch.float32)
    for height in (0, 1.5e-6):
        assert CutPlane([0, 0, height])(mesh).points[:, 2].numpy() == pytest.approx(height, abs=1e-12)


@pytest.mark.parametrize("height", [0, 0.25, 1])
def test_a_closed_surface_gives_an_anticlockwise_loop(height):
    cut = CutPlane([0, 0, height])(box())
    starts, ends = cut.points[cut.cells.T].numpy()
    assert (length(cut), np.cross(starts, ends)[:, 2].sum() / 2) == (4, 1)
    assert sorted(cut.cells[:, 0].tolist()) == sorted(cut.cells[:, 1].tolist()) == list(range(cut.n_points))


def test_one_plane_cuts_a_domain_and_a_missed_part_is_empty():
    floor, lid = (box().slice_cells(cells).compact() for cells in ([8, 9], [10, 11]))
    domain = DomainMesh(grid(zs=[-1, 0.5]), {"floor": floor, "lid": lid, "none": Mesh([])}, {"re": 7})
    cut = CutPlane()(domain)
    assert (areas(cut.interior).sum(), cut.interior.points[:, 2].abs().max()) == pytest.approx((1, 0))
    assert (length(cut.boundaries["floor"]), cut.boundaries["floor"].n_cells) == (4, 4)
    assert [part.n_points for part in cut.parts()[2:]] == [0, 0]
    assert cut.global_data["re"] == 7


@pytest.mark.parametrize("cells", [None, [[0]]])
def test_a_part_that_is_a_cloud_becomes_empty(cells):
    probes = Mesh([[0.5, 0.5, 0.5]], cells, {"p": [1.0]})
    cut = CutPlane()(DomainMesh(grid(), {"probes": probes}))
    assert cut == DomainMesh(CutPlane()(grid()), {"probes": probes.slice_points([])})


def test_a_line_cuts_a_domain_in_2d():
    square = Mesh([[0, 0], [2, 0], [2, 2], [0, 2]], [[0, 1, 2], [0, 2, 3]])
    wall = Mesh([[0, 0], [2, 0]], [[0, 1]], {"p": [0.0, 8]}, {"zone": [3]})
    cut = CutPlane([0.5, 0], [1, 0])(DomainMesh(square, {"wall": wall}))
    assert sorted(cut.interior.points[cut.interior.cells, 1].tolist()) == [[0, 0.5], [0.5, 2]]
    assert cut.boundaries["wall"] == Mesh([[0.5, 0]], [[0]], {"p": [2.0]}, {"zone": [3]})


@pytest.mark.parametrize(
    ("arguments", "mesh"),
    [
        ({"origin": [0, 0, 1.001]}, grid()),
        ({"origin": [0, 0, 0], "normal": [1, 1, 0]}, grid()),
        ({}, Mesh(grid().points)),
        ({}, DomainMesh(Mesh(grid().points), {"probes": Mesh([[0, 0, 0]])})),
        ({}, Mesh([])),
        ({}, box().slice_cells([8, 9]).compact()),
        ({}, Mesh([[0, 0], [1, 0], [0, 1]], [[0, 1, 2]])),
        ({}, grid(zs=[0, math.nan])),
        ({}, Mesh(grid().points, [[0, 1, 2, 99]])),
    ],
)
def test_what_has_no_section_is_refused(arguments, mesh):
    transform = CutPlane(**arguments)
    with pytest.raises(DataError):
        transform(mesh)


@pytest.mark.parametrize(
    "arguments",
    [{"normal": each} for each in ([0, 0, 0], "z", [1], [0, 0, math.inf])]
    + [{"origin": each} for each in ([0, 0], [0, 0, math.inf], 0)],
)
def test_a_bad_plane_is_refused(arguments):
    with pytest.raises(DataError):
        CutPlane(**arguments)


def test_the_section_of_a_textured_surface_has_the_textures_colours(tmp_path):
    sign = textured_sign(tmp_path)
    cut = CutPlane(normal=[0, 1, 0])(sign)
    colors = dict(zip(cut.points[:, 0].tolist(), cut.point_data["colors"].tolist(), strict=True))
    assert colors == {0: [255, 255, 255], 0.5: [255, 0, 0], 1: [255, 255, 255]}
    assert not [*cut.cell_data.keys(), *cut.global_data.keys()]


def test_a_configured_cut_runs_when_a_store_is_read(tmp_path):
    cut = instantiate({"_component_": "mmdata.transforms.CutPlane", "normal": [0, 1, 0]})
    rows = [{"input": "q", "output": "a", "mesh": grid([0, 1], [0, 1], [0, 1])}]
    dataset = mmdata.multimodal_instruct_dataset(
        bytes_transform, source=rows, mesh_transform=Compose([RandomRotate(), cut])
    )
    mmdata.prepare(dataset, tmp_path / "store")
    stored = mmdata.PreparedDataset(tmp_path / "store")
    (mesh,) = stored[0]["meshes"]
    assert 8 < mesh.n_points <= stored.sizes["mesh_points"][0]
    assert (mesh, mesh.cells.shape[1]) == (dataset[0]["meshes"][0], 3)

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmdata import BVH, DataError, Mesh
from mmdata.mesh.spatial import crop as cropping
from tests.mesh.slicing.support import mesh_with_fields, reference_slice_cells, reference_slice_points
from tests.mesh.spatial.support import EMPTY, bare_copy, sheet

INF = math.inf
SHEET = sheet(36)
sides = st.lists(st.sampled_from([-INF, -1, 0, 0.5, 3, 4, 17.5, 30, 35, INF]), min_size=2, max_size=2)


def reference_crop(mesh, lower, upper):
    inside = [
        all(low <= x <= high for low, x, high in zip(lower, point, upper, strict=True))
        for point in mesh.points.tolist()
    ]
    if not mesh.n_cells:
        return reference_slice_points(mesh, np.flatnonzero(inside).tolist())
    kept = [index for index, cell in enumerate(mesh.cells.tolist()) if all(inside[point] for point in cell)]
    mesh = reference_slice_cells(mesh, kept)
    return reference_slice_points(mesh, sorted(set(mesh.cells.flatten().tolist())))


@pytest.fixture(params=["scan", "bvh"], scope="module")
def crop(request):
    def run(mesh, lower, upper):
        mesh = bare_copy(mesh)
        if request.param == "bvh":
            mesh.bvh()
        return mesh.crop(lower, upper)

    return run


@given(x=sides, y=sides, is_cloud=st.booleans())
def test_a_crop_matches_a_plain_search(crop, x, y, is_cloud):
    mesh = SHEET.slice_cells([]) if is_cloud else SHEET
    lower, upper = [min(x), min(y), 0], [max(x), max(y), 0]
    assert crop(mesh, lower, upper) == reference_crop(mesh, lower, upper)


@pytest.mark.parametrize("width", [1, 2, 4])
@pytest.mark.parametrize("n_dimensions", [1, 2, 5])
def test_any_simplex_in_any_dimension(crop, width, n_dimensions):
    rng = np.random.default_rng(0)
    mesh = mesh_with_fields(50, rng.integers(45, size=(200, width)))
    mesh.points = rng.integers(20, size=(50, n_dimensions))
    lower, upper = [0.5] * n_dimensions, [18.5] * n_dimensions
    assert 0 < crop(mesh, lower, upper).n_cells < 200
    assert crop(mesh, lower, upper) == reference_crop(mesh, lower, upper)


def test_points_of_no_whole_cell_are_dropped(crop):
    assert crop(SHEET, [0, 0, 0], [9, 0, 0]) == SHEET.slice_points([])


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_a_point_on_a_side_is_inside_at_any_precision(crop, dtype):
    mesh = Mesh(torch.tensor([[0.1, 0.7]], dtype=dtype))
    assert crop(mesh, np.array([0.1, 0.7]), torch.tensor([0.1, 0.7], dtype=torch.float64)) == mesh


def test_a_nan_hides_only_its_own_cell(crop):
    mesh = Mesh([[math.nan], [1], [2], [INF]], [[0, 1], [1, 2], [2, 3]])
    assert crop(mesh, [-INF], [INF]) == Mesh([[1], [2], [INF]], [[0, 1], [1, 2]])


def test_a_mesh_without_points_stays_empty_in_a_box_of_any_dimension(crop):
    assert crop(EMPTY["no points"](), [0, 0], [1, 1]) == EMPTY["no points"]().slice_points([])


@pytest.mark.parametrize(
    ("lower", "upper", "message"),
    [
        ([0, 0], [1, 1], "must each have 3 coordinates, but have 2 and 2"),
        ([0, 2, 0], [1, 1, 1], "lower must be at most upper"),
        ([0, 0, math.nan], [1, 1, 1], "lower must be at most upper"),
        (0, 1, "lower must be a list of numbers"),
        ([0, 0, 0], "far", "upper must be a list of numbers"),
    ],
)
def test_a_bad_box_is_refused(lower, upper, message):
    with pytest.raises(DataError, match=message):
        SHEET.crop(lower, upper)


def test_candidates_hold_every_cell_that_meets_the_box_and_few_others():
    corners = SHEET.points[SHEET.cells][..., :2]
    meets = ((corners.amin(1) <= 20.5) & (corners.amax(1) >= 17.5)).all(1).nonzero()[:, 0].tolist()
    found = bare_copy(SHEET).bvh().candidates([17.5, 17.5, -1], [20.5, 20.5, 1]).tolist()
    assert found == sorted(set(found))
    assert set(meets) <= set(found)
    assert len(found) <= 10 * len(meets)


def test_a_stored_mesh_with_a_bvh_is_sliced_only_near_the_box(tmp_path, monkeypatch):
    mesh = sheet(200)
    expected = mesh.crop([50, 50, 0], [55, 55, 0])
    mesh.bvh()
    mesh.save(tmp_path)
    sizes, slice_points = [], cropping.slice_points
    monkeypatch.setattr(
        cropping, "slice_points", lambda m, ids: sizes.append(m.n_cells) or slice_points(m, ids)
    )
    assert Mesh.load(tmp_path).crop([50, 50, 0], [55, 55, 0]) == expected
    assert expected.n_cells == 50 <= max(sizes) <= 500


def test_boxes_must_fit_the_number_of_cells():
    with pytest.raises(DataError, match=r"shape \(3, 2, n_dimensions\)"):
        BVH(torch.zeros(1, 2, 3, dtype=torch.float64), torch.arange(33))


@pytest.mark.parametrize(
    ("name", "dtype", "value"),
    [("order", "i4", -1), ("order", "i4", 0), ("order", "i4", 10**6), ("boxes", "f8", float("nan"))],
)
def test_a_damaged_stored_bvh_is_an_error_and_not_another_crop(tmp_path, name, dtype, value):
    mesh = sheet(12)
    mesh.bvh()
    mesh.save(tmp_path / "mesh")
    stored = np.memmap(tmp_path / "mesh" / "cache" / "bvh" / f"{name}.memmap", dtype)
    stored[7] = value
    stored.flush()
    with pytest.raises(DataError, match="the BVH is damaged"):
        Mesh.load(tmp_path / "mesh").crop([0, 0, 0], [11, 11, 0])

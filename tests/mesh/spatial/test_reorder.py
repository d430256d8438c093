import numpy as np
import pytest
import torch

from mmdata import DataError, Mesh
from tests.mesh.slicing.support import mesh_with_fields, reference_slice_cells, reference_slice_points
from tests.mesh.spatial.support import EMPTY, sheet


def shuffled_lattice(side, n_axes):
    return np.random.default_rng(0).permutation(np.array(list(np.ndindex(*[side] * n_axes)), np.float64))


def steps(points):
    return set(points.diff(dim=0).abs().sum(dim=1).tolist())


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_every_row_keeps_its_fields_and_the_ids_lead_back(width):
    mesh = mesh_with_fields(60, np.random.default_rng(0).integers(50, size=(40, width)))
    result = mesh.reorder(keep_ids=True)
    point_ids, cell_ids = (data.pop("original_id").tolist() for data in (result.point_data, result.cell_data))
    assert (sorted(point_ids), sorted(cell_ids)) == (list(range(60)), list(range(40)))
    assert (
        result == reference_slice_points(reference_slice_cells(mesh, cell_ids), point_ids) == mesh.reorder()
    )
    used = list(dict.fromkeys(result.cells.flatten().tolist()))
    assert used == list(range(len(used)))
    assert point_ids[len(used) :] == sorted(point_ids[len(used) :])
    assert "original_id" not in mesh.point_data


@pytest.mark.parametrize("n_axes", [1, 2, 3])
def test_a_lattice_is_walked_from_neighbour_to_neighbour(n_axes):
    assert steps(Mesh(shuffled_lattice(16, n_axes)).reorder().points) == {1}


def test_flat_axes_and_large_offsets_do_not_break_the_walk():
    points = np.pad(shuffled_lattice(16, 2), [(0, 0), (2, 1)]) + 1e9
    assert steps(Mesh(points).reorder().points) == {1}


@pytest.mark.parametrize("stray", [1e30, -1.7e308, np.inf, np.nan])
def test_a_stray_point_does_not_break_the_walk(stray):
    result = Mesh(np.vstack([[stray] * 3, shuffled_lattice(8, 3)])).reorder(keep_ids=True)
    assert steps(result.points[result.point_data["original_id"] > 0]) == {1}


def test_a_block_of_cells_is_one_patch_of_few_points():
    mesh = sheet(65).reorder()
    for start in range(0, mesh.n_cells - 500, 500):
        block = mesh.slice_cells(slice(start, start + 500)).compact()
        assert block.n_points < 350
        assert (block.points.amax(0) - block.points.amin(0)).max() <= 48


def test_cells_in_one_place_keep_their_order():
    mesh = Mesh(torch.ones(300, 3), torch.arange(300)[:, None])
    assert mesh.reorder() == mesh


def test_reordering_again_changes_nothing():
    once = sheet(9).reorder()
    assert once.reorder() == once


@pytest.mark.parametrize(
    ("points_dtype", "cells_dtype"),
    [(torch.float64, torch.int32), (torch.bfloat16, torch.uint16), (torch.int64, torch.uint8)],
)
def test_dtypes_are_kept(points_dtype, cells_dtype):
    def converted(mesh):
        return mesh.replace(points=mesh.points.to(points_dtype), cells=mesh.cells.to(cells_dtype))

    mesh = sheet(4).replace(points=sheet(4).points * 3)
    assert converted(mesh).reorder() == converted(mesh.reorder())


def test_gradients_flow_through():
    points = sheet(3).points.requires_grad_()
    sheet(3).replace(points=points).reorder().points.sum().backward()
    assert points.grad.tolist() == [[1, 1, 1]] * 9


def test_a_mesh_without_points_is_unchanged():
    assert EMPTY["no points"]().reorder() == EMPTY["no points"]()


def test_earlier_ids_are_not_overwritten():
    with pytest.raises(DataError, match="already has a field 'original_id'"):
        sheet(3).reorder(keep_ids=True).reorder(keep_ids=True)

"""Kernels treat a group of rows alike where they can. These meshes take and just miss each shortcut."""

import numpy as np
import pytest
import torch

from mmdata import DataError, Mesh
from tests.mesh.slicing.support import (
    ENGINES,
    compact,
    mesh_with_fields,
    reference_compact,
    reference_slice_cells,
    reference_slice_points,
    slice_cells,
    slice_points,
)

each_width = pytest.mark.parametrize("width", [1, 2, 3, 4])
each_dtype = pytest.mark.parametrize("dtype", [np.int64, np.int32])

SELECTIONS = {
    "a run": [*range(100, 900)],
    "everything": [*range(1000)],
    "a run with one hole": [*range(100, 450), *range(451, 900)],
    "runs that end with a group": [*range(64, 192), *range(320, 451), *range(513, 770)],
    "whole groups out of order": [*range(131, 259), *range(3, 131)],
    "whole groups that share a point": [*range(5, 69), *range(68, 132), *range(900, 1000)],
    "runs out of order": [*range(600, 1000), *range(300)],
    "a run with two swapped": [*range(10), 11, 10, *range(12, 500)],
    "a run with a repeat for its hole": [*range(10), 9, *range(11, 500)],
    "one point that ends a group": [63],
    "one point that starts a group": [64],
}


def strip(width, dtype=np.int64):
    return (np.arange(1001 - width)[:, None] + np.arange(width)).astype(dtype)


@each_width
@each_dtype
@pytest.mark.parametrize("name", SELECTIONS)
def test_slices_of_an_ordered_mesh_match_the_reference(width, dtype, name):
    mesh, ids = mesh_with_fields(1000, strip(width, dtype)), SELECTIONS[name]
    cell_ids = [index for index in ids if index < mesh.n_cells]
    by_points = reference_slice_points(mesh, ids)
    by_cells = reference_compact(reference_slice_cells(mesh, cell_ids))
    for engine_name, engine in ENGINES.items():
        assert slice_points(mesh, ids, engine) == by_points, engine_name
        assert compact(slice_cells(mesh, cell_ids, engine), engine) == by_cells, engine_name


@each_width
@each_dtype
def test_slices_of_a_scattered_mesh_match_the_reference(width, dtype):
    # Points 2**15 apart share a bit of the sieve, so many that are not kept pass it.
    rng = np.random.default_rng(0)
    used = (np.arange(5) * 2**15 + np.arange(4)[:, None]).ravel()
    mesh, ids = mesh_with_fields(140_000, rng.choice(used, (1000, width)).astype(dtype)), rng.choice(used, 15)
    by_points, compacted = reference_slice_points(mesh, ids.tolist()), reference_compact(mesh)
    assert 0 < by_points.n_cells < mesh.n_cells
    for name, engine in ENGINES.items():
        assert slice_points(mesh, ids, engine) == by_points, name
        assert compact(mesh, engine) == compacted, name


@pytest.mark.parametrize("bad", [-1, 100_000, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("first", [0, 90_000], ids=["ordered", "scattered"])
@pytest.mark.parametrize("kept", [slice(None), slice(5000, 6000)], ids=["kept", "dropped"])
def test_a_bad_point_inside_any_group_is_an_error(engine, bad, first, kept):
    cells = strip(3)
    cells[128, 0], cells[150, 1] = first, bad
    with pytest.raises(DataError, match=f"a cell refers to point {bad}, which"):
        slice_points(Mesh(torch.zeros(100_000, 1), cells), kept, engine)


def test_a_mesh_without_cell_data_can_be_given_some_after_a_slice(engine):
    result = slice_points(Mesh(torch.zeros(1000, 1), strip(2)), slice(100, 400), engine)
    result.cell_data["id"] = torch.arange(299)
    assert result.cells.tolist() == strip(2)[:299].tolist()

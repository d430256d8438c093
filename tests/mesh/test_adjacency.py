import doctest

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mmdata.mesh.adjacency
from mmdata import Adjacency, DataError, Mesh


@st.composite
def tangles(draw):
    """Few points and many cells, so that cells collapse, repeat and share facets."""
    n_points, width = draw(st.integers(1, 7)), draw(st.integers(1, 4))
    cells = draw(
        st.lists(st.lists(st.integers(0, n_points - 1), min_size=width, max_size=width), max_size=12)
    )
    return Mesh(torch.zeros(n_points, 3), np.array(cells, np.int64).reshape(-1, width))


@given(tangles())
def test_neighbours_match_a_plain_search(mesh):
    cells, points = [set(cell) for cell in mesh.cells.tolist()], range(mesh.n_points)
    facet_size = max(mesh.cells.shape[1] - 1, 1)
    assert mesh.point_to_cells().tolist() == [
        [i for i, cell in enumerate(cells) if p in cell] for p in points
    ]
    assert mesh.point_to_points().tolist() == [
        [q for q in points if q != p and any({p, q} <= cell for cell in cells)] for p in points
    ]
    assert mesh.cell_to_cells().tolist() == [
        [j for j, other in enumerate(cells) if j != i and len(cell & other) >= facet_size]
        for i, cell in enumerate(cells)
    ]


def test_triangles_that_share_only_a_point_are_not_neighbours():
    mesh = Mesh(torch.zeros(6, 2), np.array([[0, 1, 2], [2, 1, 3], [3, 4, 5]], np.uint16))
    assert mesh.cell_to_cells() == Adjacency([0, 1, 2, 2], [1, 0])


def test_a_large_fan_is_a_chain():
    rim = np.arange(1, 300_001)
    fan = Mesh(torch.zeros(300_002, 2), np.stack([rim * 0, rim, rim + 1], axis=1))
    assert fan.cell_to_cells().offsets.diff().tolist() == [1] + [2] * 299_998 + [1]


@pytest.mark.parametrize("name", ["point_to_cells", "point_to_points", "cell_to_cells", "bvh", "reorder"])
@pytest.mark.parametrize("index", [-1, 3])
def test_a_cell_out_of_range_is_refused(name, index):
    with pytest.raises(DataError, match=f"refers to point {index}"):
        getattr(Mesh(torch.zeros(3, 3), [[0, 1, index]]), name)()


def test_rows_are_indexed_like_a_list():
    links = Adjacency([0, 2, 2, 3], [1, 2, 0])
    assert [row.tolist() for row in links] == [[1, 2], [], [0]]
    assert (links[-1].tolist(), repr(links)) == ([0], "Adjacency(n_rows=3, n_indices=3)")
    assert doctest.testmod(mmdata.mesh.adjacency) == (0, 2)


@pytest.mark.parametrize(
    ("offsets", "indices", "message"),
    [
        ([], [], "must run from 0"),
        ([1, 1], [0], "must run from 0"),
        ([0, 2], [0], "to the number of indices, 1"),
        ([0, 2, 1, 2], [0, 0], "1 follows 2"),
        ([0, 1], [0.5], "indices must be a flat list"),
        ([[0, 1]], [0], "offsets must be a flat list"),
    ],
)
def test_lists_that_do_not_fit_are_refused(offsets, indices, message):
    with pytest.raises(DataError, match=message):
        Adjacency(offsets, indices).tolist()

"""Solids are split into tetrahedra that fill them, face the right way and meet their neighbours."""

import itertools
from collections import Counter

import numpy as np
import pytest

from mmdata.errors import DataError
from mmdata.mesh.splitting import cells as splitting
from mmdata.mesh.splitting.cells import Cells, split_cells
from mmdata.mesh.splitting.ragged import Ragged

SQUARE = [(0, 0), (1, 0), (1, 1), (0, 1)]
ELL = [(0, 0), (2, 0), (2, 2), (1, 2), (1, 1), (0, 1)]
YOU = [(0, 0), (3, 0), (3, 3), (2, 3), (2, 1), (1, 1), (1, 3), (0, 3)]


def ragged(rows):
    return Ragged(np.array([value for row in rows for value in row], int), np.array([len(r) for r in rows]))


def prism(outline):
    return [(x, y, z) for z in (0, 1) for x, y in outline]


def prism_faces(n):
    sides = [[i, (i + 1) % n, (i + 1) % n + n, i + n] for i in range(n)]
    return [list(range(n))[::-1], list(range(n, 2 * n)), *sides]


def split(points, types, nodes, faces=None, warn=pytest.fail):
    """The tetrahedra, their cells and their signed volumes. `faces` has a list of faces for each cell."""
    points, cells = np.array(points, float), Cells(np.array(types), ragged(nodes))
    if faces:
        cells.faces = ragged([face for own in faces for face in own])
        cells.faces_of_cells = Ragged(np.arange(len(cells.faces.sizes)), np.array([len(f) for f in faces]))
    tetrahedra, parents = split_cells(points, cells, warn)
    return tetrahedra, parents, np.linalg.det(points[tetrahedra[:, 1:]] - points[tetrahedra[:, :1]]) / 6


@pytest.mark.parametrize(
    ("vtk_type", "points", "volume"),
    [
        (11, prism([(0, 0), (1, 0), (0, 1), (1, 1)]), 1),
        (12, prism(SQUARE), 1),
        (13, prism(SQUARE[:3]), 1 / 2),
        (14, [*prism(SQUARE)[:4], (0.5, 0.5, 3)], 1),
        (15, prism([(0, 0), (1, 0), (1, 1), (0.5, 2), (0, 1)]), 1.5),
        (16, prism([(0, 0), (0.5, -1), (1, 0), (1, 1), (0.5, 2), (0, 1)]), 2),
        (25, prism(SQUARE) + [(9, 9, 9)] * 12, 1),
    ],
)
@pytest.mark.parametrize("mirror", [1, -1])
def test_each_shape_is_filled_under_any_numbering(vtk_type, points, volume, mirror):
    rng = np.random.default_rng(0)
    for _ in range(20):
        order = rng.permutation(len(points))
        _, _, volumes = split(np.array(points)[order] * mirror, [vtk_type], [np.argsort(order)])
        assert volumes.min() > 0
        assert volumes.sum() == pytest.approx(volume)


@pytest.mark.parametrize("chunk", [3, 4096])
def test_neighbours_of_different_shapes_share_their_triangles(monkeypatch, chunk):
    monkeypatch.setattr(splitting, "_CHUNK", chunk)
    rng, n = np.random.default_rng(1), 4
    grid = np.array(list(itertools.product(range(n + 1), repeat=3)), float)
    grid += rng.uniform(-0.1, 0.1, grid.shape) * ((grid > 0) & (grid < n))
    order = rng.permutation(len(grid))
    points, ids = grid[order], np.argsort(order).reshape(n + 1, n + 1, n + 1)
    cells = []
    for x, y, z in itertools.product(range(n), repeat=3):
        box = np.array([ids[x + i, y + j, z + k] for i, j, k in prism(SQUARE)])
        faces = [box[face][:: rng.choice([1, -1])] for face in prism_faces(4)]
        if (x + y) % 3 == 0:
            cells += [(13, box[[0, 1, 2, 4, 5, 6]], []), (13, box[[0, 2, 3, 4, 6, 7]], [])]
        elif z == 1:
            points = np.vstack([points, points[box].mean(axis=0)])
            cells += [(14, [*face, len(points) - 1], []) for face in faces]
        else:
            cells.append((42, box, faces) if z == 2 else (12, box, []))
    tetrahedra, parents, volumes = split(points, *zip(*cells, strict=True))
    assert volumes.min() > 0
    assert volumes.sum() == pytest.approx(n**3)
    uses = Counter(face for cell in np.sort(tetrahedra).tolist() for face in itertools.combinations(cell, 3))
    assert Counter(uses.values()) == {1: 12 * n * n, 2: len(uses) - 12 * n * n}
    assert (np.diff(parents) >= 0).all()
    assert all(set(t) <= set(cells[parent][1]) for t, parent in zip(tetrahedra, parents, strict=True))


@pytest.mark.parametrize("first", range(6))
def test_a_concave_polyhedron_is_split_from_a_corner_that_sees_all_of_it(first):
    _, _, volumes = split(prism(ELL[first:] + ELL[:first]), [42], [range(12)], [prism_faces(6)])
    assert volumes.min() >= 0
    assert volumes.sum() == pytest.approx(3)


def test_a_polyhedron_that_no_corner_sees_whole_is_reported():
    losses = []
    split(prism(YOU), [42], [range(16)], [prism_faces(8)], losses.append)
    assert losses == [
        "1 cells are too concave or twisted to split at their own corners, so their tetrahedra overlap"
    ]


def test_a_hexahedron_with_repeated_corners_gives_no_empty_tetrahedra():
    _, _, volumes = split(prism(SQUARE[:3]), [12], [[0, 1, 2, 2, 3, 4, 5, 5]])
    assert volumes == pytest.approx([1 / 6] * 3)


@pytest.mark.parametrize(
    ("vtk_type", "nodes", "faces", "reason"),
    [
        (12, range(7), None, "cell 0 is a hexahedron, but has 7 points"),
        (10, range(5), None, "cell 0 is a tetrahedron, but has 5 points"),
        (12, range(1, 9), None, "index 8 is out of range"),
        (12, range(-1, 7), None, "index -1 is out of range"),
        (41, range(8), None, "VTK type 41 are not supported"),
        (42, range(8), None, "polyhedra without their faces"),
        (42, range(8), [prism_faces(4)[1:]], "do not close"),
    ],
)
def test_a_malformed_solid_is_refused(vtk_type, nodes, faces, reason):
    with pytest.raises(DataError, match=reason):
        split(prism(SQUARE), [vtk_type], [nodes], faces)

import numpy as np
import pytest

from mmdata.io.meshes.read import read_mesh
from tests.io.meshes.samples import signed_areas

OUTLINES = {
    "dart": ([(0, 0), (2, 1), (4, 0), (2, 3)], 4),
    "ell": ([(0, 0), (2, 0), (2, 2), (1, 2), (1, 1), (0, 1)], 3),
    "corners on a line": (
        [(0, 0), (1, 0), (2, 0), (3, 0), (3, 2), (2, 2), (2, 1), (1, 1), (1, 2), (0, 2)],
        5,
    ),
    "repeated corner": ([(0, 0), (2, 0), (2, 2), (1, 2), (1, 1), (1, 1), (0, 1), (0, 0)], 3),
    "bridged hole": ([(0, 0), (3, 0), (3, 3), (0, 3), (0, 0), (1, 1), (1, 2), (2, 2), (2, 1), (1, 1)], 8),
}


def read_outlines(outlines, lift=lambda x, y: (x, y, 0)):
    text = ""
    for outline in outlines:
        text += "".join("v {} {} {}\n".format(*lift(x, y)) for x, y in outline)
        text += f"g {len(text)}\nf " + " ".join(map(str, range(-len(outline), 0))) + "\n"
    return read_mesh(text.encode())


@pytest.mark.parametrize("name", OUTLINES)
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("lift", [lambda x, y: (x, y, 0), lambda x, y: (x, y, 3 * x - 2 * y)])
def test_a_concave_face_is_covered_once_from_any_first_corner(name, direction, lift):
    outline, area = OUTLINES[name]
    size = len(outline)
    mesh = read_outlines([(outline[i:] + outline[:i])[::direction] for i in range(size)], lift)
    areas = direction * signed_areas(mesh).reshape(size, size - 2)
    assert areas.min() >= 0
    assert areas.sum(axis=1).tolist() == [area] * size
    assert mesh.cell_data["group"].tolist() == np.repeat(range(size), size - 2).tolist()


def test_random_skylines_keep_their_area():
    rng = np.random.default_rng(0)
    outlines, expected = [], []
    for width in rng.integers(1, 12, 300):
        lows, highs = -rng.integers(0, 4, width), rng.integers(1, 5, width)
        floor = [(x + step, y) for x, y in enumerate(lows) for step in (0, 1)]
        roof = [(x + step, y) for x, y in enumerate(highs) for step in (0, 1)]
        outlines.append(np.roll(floor + roof[::-1], rng.integers(50), axis=0))
        expected.append((highs - lows).sum())
    mesh = read_outlines(outlines)
    assert np.bincount(mesh.cell_data["group"], np.abs(signed_areas(mesh))).tolist() == expected


def test_a_face_that_crosses_itself_still_gives_all_its_triangles():
    assert read_outlines([np.random.default_rng(0).random((60, 2))]).n_cells == 58

import pytest
import torch

from mmdata import DataError, Mesh
from mmdata.mesh.mesh import tensors_of
from mmdata.mesh.tensors import simplices

# Triangles of areas 2 and 1.5 at a right angle, and a point that neither uses.
FOLD = torch.tensor([[0, 0, 0], [1, 0, 0], [0, 4, 0], [0, 0, 3], [9, 9, 9]], dtype=torch.float64)
CELLS = [[0, 1, 2], [0, 3, 1]]


def point_normals(mesh):
    return simplices.point_normals(tensors_of(mesh))


@pytest.mark.parametrize("chunk", [1, 100])
@pytest.mark.parametrize("points", [FOLD, FOLD + 1e12, FOLD.float() * 1e-25, FOLD.long()])
def test_normals_are_unit_and_weighted_by_area(monkeypatch, chunk, points):
    monkeypatch.setattr(simplices, "CHUNK_CELLS", chunk)
    expected = torch.tensor([[0, 0.6, 0.8], [0, 0.6, 0.8], [0, 0, 1], [0, 1, 0], [0, 0, 0]])
    torch.testing.assert_close(point_normals(Mesh(points, CELLS)), expected)


def test_given_normals_are_used_as_float32():
    torch.testing.assert_close(point_normals(Mesh(FOLD, CELLS, {"normals": FOLD})), FOLD.float())


@pytest.mark.parametrize("other", [torch.ones(5), "smooth", {"x": torch.ones(5, 3)}])
def test_a_normals_field_of_another_shape_is_passed_over(other):
    assert torch.equal(point_normals(Mesh(FOLD, CELLS, {"normals": other})), point_normals(Mesh(FOLD, CELLS)))


@pytest.mark.parametrize(
    "mesh",
    [Mesh(FOLD), Mesh([]), Mesh(FOLD, [[0, 1]]), Mesh(FOLD, [[0, 1, 2, 3]]), Mesh(FOLD[:, :2], CELLS)],
    ids=["cloud", "empty", "segments", "tetrahedra", "2D"],
)
def test_what_is_not_a_surface_gets_zeros(mesh):
    torch.testing.assert_close(point_normals(mesh), torch.zeros(mesh.n_points, 3))


def test_a_cell_out_of_range_is_an_error():
    with pytest.raises(DataError, match="a cell refers to point -1"):
        point_normals(Mesh(FOLD, [[0, 1, -1]]))

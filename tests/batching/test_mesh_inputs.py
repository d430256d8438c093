import math
import warnings

import pytest
import torch

from mmdata import Collator, DataError, DomainMesh, Mesh
from mmdata.transforms import (
    Compose,
    RandomRotate,
    SampleFarthestPoints,
    SamplePoints,
    SelectFields,
    StandardizeFields,
)

POINTS = [[0, 0, 0], [1, 0, 0], [0, 1, 0]]


def triangle(on_points=None, on_cells=None, **values):
    return Mesh(POINTS, [[0, 1, 2]], on_points, on_cells, values)


def sample_of(*meshes):
    return {"tokens": [1], "meshes": list(meshes)}


def collated(*meshes, fields=(), values=()):
    return Collator(mesh_fields=fields, mesh_globals=values)([sample_of(mesh) for mesh in meshes])


def code_of(*meshes, **names):
    with pytest.raises(DataError) as error:
        collated(*meshes, **names)
    return error.value.code


def test_global_values_stand_side_by_side_with_a_row_for_each_mesh():
    first = triangle(mach=0.5, flow={"wind": torch.tensor([1, 2])})
    # A domain's own value comes first, and else the one that its parts share.
    part = triangle(mach=9.0, flow={"wind": [3.0, 4.0]})
    second = DomainMesh(part, {"wall": part, "lid": Mesh([])}, {"mach": torch.tensor([2.0]).double()})
    collator = Collator(mesh_globals=["flow.wind", "global_data.mach"])
    values = collator([sample_of(first, second), sample_of(), sample_of(first)])["mesh_globals"]
    assert (values.dtype, values.tolist()) == (torch.float32, [[1, 2, 0.5], [3, 4, 2], [1, 2, 0.5]])
    assert "mesh_globals" not in collated(first)
    assert "mesh_globals" not in collator([sample_of()])


@pytest.mark.parametrize(
    ("mesh", "code"),
    [
        (triangle(), "missing_field"),
        (triangle({"mach": [1, 2, 3]}), "missing_field"),
        (triangle(mach={"inlet": 1}), "missing_field"),
        (triangle(mach=math.nan), "non_finite_field"),
        (triangle(mach=torch.tensor(1e300, dtype=torch.float64)), "non_finite_field"),
        (triangle(mach="fast"), "bad_field"),
        (triangle(mach=[1, 2]), "bad_field"),
        (DomainMesh(triangle(mach=1), {"wall": triangle(mach=2)}), "bad_field"),
    ],
)
def test_a_bad_global_value_is_refused(mesh, code):
    assert code_of(triangle(mach=1), mesh, values=["mach"]) == code


def test_a_full_name_gives_what_the_short_one_does():
    mesh = triangle({"flow": {"p": [1, 2, 3]}, "colors": torch.eye(3, dtype=torch.uint8) * 255})
    fields = collated(mesh, fields=["point_data.flow.p", "point_data.colors"])["mesh_fields"]
    assert fields.tolist() == [[1, 1, 0, 0], [2, 0, 1, 0], [3, 0, 0, 1]]
    assert torch.equal(fields, collated(mesh, fields=["flow.p", "colors"])["mesh_fields"])


def test_a_cell_field_is_followed_through_sampling():
    mesh = triangle({"p": [1.0] * 3}, {"p": [7.0]})
    assert collated(SamplePoints(1)(mesh), fields=["cell_data.p", "p"])["mesh_fields"].tolist() == [[7, 1]]
    alone = Compose([SelectFields(["cell_data.p"]), SamplePoints(1)])(mesh)
    with pytest.warns(UserWarning, match="cell_data.p"):
        assert collated(alone, fields=["cell_data.p"])["mesh_fields"].tolist() == [[7]]


def test_a_name_never_picks_a_field_of_another_place():
    on_points, both = triangle({"p": [1.0] * 3}), triangle({"p": [1.0] * 3}, {"p": [7.0]}, p=5)
    for mesh, name in [(on_points, "cell_data.p"), (both, "cell_data.p"), (both, "global_data.p")]:
        assert code_of(mesh, fields=[name]) == "missing_field"
    assert code_of(both.slice_points([0]), fields=["cell_data.p"]) == "missing_field"
    assert code_of(both, values=["point_data.p"]) == "missing_field"
    assert code_of(DomainMesh(on_points, {"wall": triangle({}, {"p": [7]})}), fields=["p"]) == "missing_field"
    unclear = SamplePoints(1)(DomainMesh(both, {"wall": on_points}))
    assert code_of(unclear, fields=["cell_data.p"]) == "bad_field"
    assert code_of(triangle({"a.b": [1, 2, 3], "a": {"b": [4, 5, 6]}}), fields=["a.b"]) == "bad_field"


def test_vtk_normals_count_as_normals_and_keep_their_name():
    given = torch.tensor([[1.0, 0, 0]] * 3)
    surface = triangle({"Normals": given})
    for mesh in (Mesh(POINTS, point_data={"Normals": given}), surface):
        for step in (Compose([]), SamplePoints(3), SampleFarthestPoints(3)):
            batch = collated(step(mesh), fields=["Normals", "normals"])
            assert torch.equal(batch["mesh_normals"], given)
            assert torch.equal(batch["mesh_fields"], given.repeat(1, 2))
    turned = RandomRotate(seed=1)(surface)
    assert torch.equal(collated(turned)["mesh_normals"], turned.points[[1, 1, 1]])
    assert torch.equal(collated(triangle({"Normals": given, "normals": -given}))["mesh_normals"], -given)


def wall_domain():
    wall = triangle({"p": [2.0] * 3}, {"shear": [[5.0, 7.0]]})
    return DomainMesh(triangle({"p": [1.0] * 3}), {"wall": wall, "lid": Mesh([])})


def test_a_field_of_some_parts_is_zero_and_marked_in_the_others():
    standardize = StandardizeFields({"shear": {"mean": 1, "std": 2}})
    domain = Compose([SelectFields(["p", "shear"]), standardize, SamplePoints(1)])(wall_domain())
    collator = Collator(mesh_fields=["shear", "p"])
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(2):
            batch = collator([sample_of(domain), sample_of(domain.boundaries["wall"])])
    assert ["'shear'" in str(each.message) and "interior" in str(each.message) for each in caught] == [True]
    assert batch["mesh_fields"].tolist() == [[0, 0, 1], [2, 3, 2], [2, 3, 2]]
    assert batch["mesh_fields_missing"].tolist() == [[True, True, False], [False] * 3, [False] * 3]
    assert "mesh_fields_missing" not in collated(domain, fields=["p"])
    assert code_of(domain, DomainMesh(triangle(), {"wall": triangle()}), fields=["shear"]) == "missing_field"

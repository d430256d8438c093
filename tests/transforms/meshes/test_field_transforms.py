"""Transforms that turn, choose or scale fields."""

import math

import numpy as np
import pytest
import torch
from tensordict import tensorclass

from mmdata import DataError, DomainMesh, Mesh, field_stats
from mmdata.transforms import RandomRotate, SelectFields, StandardizeFields

EYE = torch.eye(3, dtype=torch.float64)


def axes(**fields):
    """Once turned, its points are the transpose of the rotation."""
    return Mesh(EYE, [[0, 1, 2]], fields)


def rotations(transform, n):
    rng = np.random.default_rng(0)
    return torch.stack([transform(axes(), rng).points.T for _ in range(n)])


def cosines(matrices):
    return (matrices.diagonal(dim1=1, dim2=2).sum(1) - 1) / 2


def test_rotations_are_proper_and_even_over_all_orientations():
    drawn = rotations(RandomRotate(), 1000)
    torch.testing.assert_close(drawn @ drawn.mT, EYE.expand(1000, 3, 3))
    torch.testing.assert_close(drawn.det(), torch.ones(1000).double())
    assert drawn.mean(0).abs().max() < 0.06
    assert (drawn.square().mean(0) - 1 / 3).abs().max() < 0.04


@pytest.mark.parametrize(("axis", "direction"), [("y", [0, 1, 0]), ([3, 0, 4], [3, 0, 4]), (None, [0, 0, 0])])
def test_a_rotation_keeps_its_axis_and_its_limit(axis, direction):
    drawn, direction = rotations(RandomRotate(axis, degrees=30), 100), torch.tensor(direction).double()
    torch.testing.assert_close(drawn @ direction, direction.expand(100, 3))
    assert 28 < math.degrees(math.acos(cosines(drawn).min())) <= 30


def test_normals_and_vectors_turn_and_colours_and_scalars_do_not():
    turning = {"normals": EYE, "flow": {"InletVelocities": EYE}, "U": EYE.long()}
    staying = {"colors": EYE, "base_colour": EYE, "flags": EYE.byte(), "heat": [1, 2, 3], "mix": EYE}
    mesh = Mesh(EYE, [[0, 1, 2]], turning | staying, {"Normals": EYE[:1]}, {"wind": EYE[0], "name": "a"})
    turned = RandomRotate(vectors=["U", "wind"], fixed=["mix"], seed=1)(mesh)
    data, expected = turned.point_data, turned.points
    assert (expected - EYE).abs().max() > 0.1
    torch.testing.assert_close([data["normals"], data["flow", "InletVelocities"]], [expected] * 2)
    torch.testing.assert_close(data["U"], expected.float())
    torch.testing.assert_close(
        [turned.cell_data["Normals"][0], turned.global_data["wind"]], [expected[0]] * 2
    )
    assert SelectFields(list(staying))(turned).replace(points=EYE) == SelectFields(list(staying))(mesh)


def test_normals_at_the_corners_of_cells_turn():
    turned = RandomRotate()(axes().replace(cell_data={"corner_normals": EYE[None]}))
    torch.testing.assert_close(turned.cell_data["corner_normals"][0], turned.points)


def test_jagged_fields_are_doubted_only_if_they_may_hold_vectors():
    def with_jagged(*pieces):
        return axes().replace(
            global_data={"runs": torch.nested.as_nested_tensor(pieces, layout=torch.jagged)}
        )

    assert RandomRotate()(with_jagged(EYE[0], EYE[0, :2])).global_data["runs"].values().tolist() == [
        1,
        0,
        0,
        1,
        0,
    ]
    with pytest.raises(DataError, match="cannot tell whether"):
        RandomRotate()(with_jagged(EYE, EYE[:2]))


def test_tensors_turn_in_each_of_their_layouts():
    def layouts(vectors):
        outer = vectors[:, :, None] * vectors[:, None]
        six = outer[:, [0, 1, 2, 0, 1, 0], [0, 1, 2, 1, 2, 2]]
        skewed = vectors[:, :, None] * vectors.roll(1, 0)[:, None]
        return {"square": skewed, "nine": skewed.flatten(1), "six": six}

    points = torch.tensor([[1, 2, 3], [5, -7, 11]]).double()
    turned = RandomRotate(tensors=["stress"])(Mesh(points, point_data={"stress": layouts(points)}))
    torch.testing.assert_close(turned.point_data["stress"].to_dict(), layouts(turned.points))


@tensorclass
class Probe:
    reading: torch.Tensor


@pytest.mark.parametrize(
    "fields",
    [
        {"V": EYE},
        {"velocity_rms": EYE},
        {"stress": torch.ones(3, 6)},
        {"velocity": torch.ones(3, 3, 3)},
        {"probe": Probe(EYE, batch_size=[3])},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_a_field_that_may_have_a_direction_is_never_guessed(fields):
    with pytest.raises(DataError, match=f"cannot tell whether the field 'point_data.{next(iter(fields))}'"):
        RandomRotate()(axes(**fields))
    assert RandomRotate(fixed=list(fields))(axes(**fields)).replace(points=EYE) == axes(**fields)


def test_a_flat_mesh_turns_in_its_plane():
    flat = EYE[:2, :2]
    mesh = Mesh(flat, point_data={"velocity": flat, "force": EYE[1:], "uv": flat})
    turned = RandomRotate(fixed=["uv"])(mesh)
    torch.testing.assert_close(turned.points @ turned.points.T, flat)
    torch.testing.assert_close(turned.point_data["velocity"], turned.points)
    torch.testing.assert_close(turned.point_data["force"], torch.block_diag(turned.points, EYE[0, 0])[1:])
    assert torch.equal(turned.point_data["uv"], flat) != torch.equal(turned.points, flat)


def test_a_domain_turns_as_one():
    domain = DomainMesh(axes(), {"wall": axes(normals=EYE), "lid": Mesh([])}, {"velocity": EYE[0]})
    turned, alone = RandomRotate(seed=3)(domain), RandomRotate(seed=3)(axes(normals=EYE))
    boundaries = {"wall": alone, "lid": Mesh([])}
    assert turned == DomainMesh(
        axes().replace(points=alone.points), boundaries, {"velocity": alone.points[0]}
    )


def rod(**changes):
    points = {"heat": [1.0, 3.0], "flow": {"speed": [[0.0, 5], [4, 5]], "tag": ["a", "b"]}} | changes
    return Mesh([[0], [1]], [[0, 1]], points, {"heat": [9.0]}, {"name": "rod"})


def names(mesh):
    data = (mesh.point_data, mesh.cell_data, mesh.global_data)
    return [list(each.keys(include_nested=True)) for each in data]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("heat", [["heat"], ["heat"], []]),
        (["cell_data.heat", "global_data"], [[], ["heat"], ["name"]]),
        (["flow.tag"], [[("flow", "tag"), "flow"], [], []]),
        (["flow"], [[("flow", "speed"), ("flow", "tag"), "flow"], [], []]),
        ([], [[], [], []]),
    ],
)
def test_select_fields_keeps_what_is_named(fields, expected):
    assert names(SelectFields(fields)(rod())) == expected


def test_select_fields_shares_its_tensors_and_needs_a_field_in_only_one_part():
    wall = rod(shear=[1, 2])
    kept = SelectFields(["shear", "mach"])(DomainMesh(rod(), {"wall": wall}, {"mach": 1, "run": 2}))
    assert kept.boundaries["wall"].point_data["shear"] is wall.point_data["shear"]
    assert (names(kept.interior), list(kept.global_data.keys())) == ([[], [], []], ["mach"])
    assert names(SelectFields(["shear", "name"], missing_ok=True)(rod())) == [[], [], ["name"]]


def test_standardized_fields_have_a_mean_of_0_and_a_std_of_1_over_the_dataset():
    meshes = [rod(heat=torch.tensor([step, 3 * step]).double() + 1e12) for step in range(4)]
    stats = field_stats(map(StandardizeFields(field_stats(meshes)), meshes))
    heat, speed = stats["point_data.heat"], stats["flow.speed"]
    assert (float(heat.mean), float(heat.std)) == pytest.approx((0, 1), abs=1e-12)
    assert (speed.min.tolist(), speed.max.tolist()) == ([-1, 0], [1, 0])
    assert stats["points"].mean == 0.5


def test_plain_numbers_standardize_every_part_of_a_domain_alike():
    transform = StandardizeFields({"heat": {"mean": 1, "std": 2}, "mach": {"mean": [1, 2], "std": 1}})
    scaled = rod(heat=[0.0, 1.0]).replace(cell_data={"heat": [4.0]})
    domain = DomainMesh(rod(), {"wall": rod(), "lid": Mesh([])}, {"mach": [3.0, 3.0]})
    assert transform(domain) == DomainMesh(scaled, {"wall": scaled, "lid": Mesh([])}, {"mach": [2.0, 1.0]})


def test_normals_colours_and_integers_are_standardized_only_when_named():
    mesh = rod(Normals=EYE[:2], colors=EYE[:2].byte())
    kept = SelectFields(["Normals", "colors"])
    assert kept(StandardizeFields(field_stats(mesh))(mesh)) == kept(mesh)
    mesh = rod(label=[2, 4])
    with pytest.raises(DataError, match=r"'point_data.label' holds integers"):
        StandardizeFields(field_stats(mesh))(mesh)
    assert StandardizeFields(field_stats(mesh), ["label"])(mesh) == rod(label=[-1.0, 1.0])


UNIT = {"mean": 0, "std": 1}


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda: RandomRotate("w"), "axis to be 'x', 'y', 'z' or a direction"),
        (lambda: RandomRotate([0, 0, 0]), "axis to be 'x', 'y', 'z' or a direction"),
        (lambda: RandomRotate(degrees=360), "degrees to be from 0 to 180"),
        (lambda: RandomRotate(vectors="U", fixed="U"), "only one of"),
        (lambda: RandomRotate(vectors="heat")(axes(heat=[1, 2, 3])), "'point_data.heat' is named in vectors"),
        (lambda: RandomRotate("x")(Mesh([[0, 1]])), "only turn about z"),
        (lambda: RandomRotate()(rod()), "2 or 3 dimensions, not 1"),
        (lambda: SelectFields([1]), "list of field names"),
        (lambda: SelectFields(["hea"])(rod()), "no field 'hea'. Did you mean 'heat'"),
        (lambda: StandardizeFields({"cold": UNIT})(rod()), "no field 'cold'"),
        (lambda: StandardizeFields({"heat": UNIT}, ["cold"]), "no statistics for the field 'cold'"),
        (lambda: StandardizeFields({"flow": UNIT})(rod()), "Name each field by itself"),
        (lambda: StandardizeFields({"flow.tag": UNIT})(rod()), "does not hold real numbers"),
        (lambda: StandardizeFields({"heat": {"mean": [0, 0], "std": 1}})(rod()), r"statistics have \(2,\)"),
        (lambda: StandardizeFields({"heat": {"mean": 0}}), "need a 'mean' and a 'std'"),
        (lambda: StandardizeFields({"heat": {"mean": math.nan, "std": 1}}), "with a mean of nan"),
        (lambda: StandardizeFields({}), "no field to standardize"),
    ],
)
def test_bad_arguments_and_misfits_are_refused(run, message):
    with pytest.raises(DataError, match=message):
        run()


@pytest.mark.parametrize(
    ("vectors", "fixed"),
    [
        (["flow"], ["flow.mix"]),
        (["point_data"], ["flow.mix"]),
        (["flow.wind"], ["point_data.flow"]),
        (["flow.wind", "flow.mix"], ["point_data.flow.mix"]),
    ],
)
def test_the_most_exact_name_decides_whether_a_field_turns(vectors, fixed):
    east = [[1.0, 0.0, 0.0]]
    mesh = Mesh(east, point_data={"flow": {"wind": east, "mix": east}})
    turned = RandomRotate(vectors=vectors, fixed=fixed)(mesh)
    assert turned.point_data["flow", "mix"].tolist() == east != turned.points.tolist()
    assert turned.point_data["flow", "wind"].equal(turned.points)


@pytest.mark.parametrize(
    ("dimensions", "name", "dtype"),
    [(3, "gradAlpha", torch.float32), (2, "uv", torch.float32), (3, "normals", torch.uint8)],
)
def test_a_vector_is_not_left_unturned_for_looking_like_a_color(dimensions, name, dtype):
    points = torch.ones(1, dimensions)
    with pytest.raises(DataError, match=f"cannot tell whether the field 'point_data.{name}' turns"):
        RandomRotate()(Mesh(points, point_data={name: points.to(dtype)}))


def test_an_empty_boundary_may_give_a_named_vector_as_an_empty_list():
    outlet = Mesh([], point_data={"U": []})
    domain = DomainMesh(Mesh([[1, 0, 0]], point_data={"U": [[1.0, 0, 0]]}), {"outlet": outlet})
    turned = RandomRotate(vectors=["U"])(domain)
    assert turned.boundaries["outlet"] == outlet
    assert turned.interior.point_data["U"].equal(turned.interior.points)

import dataclasses
import pickle

import numpy as np
import pytest
import torch

from mmdata import DataError, DomainMesh, Mesh, transforms
from mmdata.config.components import instantiate
from mmdata.mesh.tensors import simplices
from mmdata.transforms import (
    Compact,
    Compose,
    Crop,
    Normalize,
    Reorder,
    SampleCells,
    SampleFarthestPoints,
    SamplePoints,
)
from mmdata.transforms.meshes.compose import apply_transform, is_random

TRIANGLE = [[0, 0, 0], [1, 0, 0], [0, 1, 0]]


def strip(n_cells):
    """A flat ribbon of triangles, and one last point that none uses."""
    ids = torch.arange(n_cells + 3)
    points = torch.stack([ids // 2, ids % 2, 0 * ids], 1).float()
    cells = ids[:n_cells, None] + torch.arange(3)
    return Mesh(points, cells, {"id": ids}, {"id": ids[:n_cells]}, {"name": "ribbon"})


def rng(seed=0):
    return np.random.default_rng(seed)


class Draw:
    """A random step that notes the first number of each generator it is given."""

    random = True

    def __init__(self):
        self.seen = []

    def __call__(self, mesh, rng):
        self.seen.append(int(rng.integers(2**62)))
        return mesh


def test_compose_applies_transforms_and_plain_functions_in_order():
    steps = [
        Compact(),
        lambda mesh: mesh.slice_points([-1]),
        lambda mesh: mesh.replace(points=mesh.points + 1),
    ]
    assert Compose(steps)(strip(2)).points.tolist() == [[2, 2, 1]]
    assert Compose([])(strip(2)) == strip(2)


def test_every_step_and_every_key_gets_a_generator_of_its_own():
    draw = Draw()
    nested = Compose([draw, Compose([draw, Compose([draw]), draw]), draw])
    keys = [(), (0,), (0, 0), (0, 0, 0), (1,), (-1,), (0, 1), (1, 0), (2**32,), (1, 23), (12, 3)]
    for key in keys:
        apply_transform(nested, strip(1), key)
        apply_transform(draw, strip(1), key)
    assert len(set(draw.seen)) == 6 * len(keys)


def test_a_draw_depends_only_on_the_key_and_the_position():
    draw = Draw()
    apply_transform(Compose([Compact(), draw]), strip(1), (3, 4))
    apply_transform(Compose([SamplePoints(9), draw]), strip(5), (np.int64(3), 4))
    assert draw.seen[0] == draw.seen[1]


def test_compose_on_its_own_repeats_itself_unless_given_a_generator():
    transform, mesh = Compose([SamplePoints(5)]), strip(9)
    assert transform(mesh) == transform(mesh)
    assert transform(mesh, rng(1)) == transform(mesh, rng(1)) != transform(mesh, rng(2))


def test_only_transforms_with_an_unseeded_step_are_random():
    fixed = [Compact(), Normalize(), SampleCells(5, seed=0), Compose([SamplePoints(5, seed=1)]), Mesh.compact]
    random = [SampleCells(5), SamplePoints(5), Compose([Compact(), Compose([SampleCells(5)])])]
    assert [is_random(transform) for transform in fixed + random] == [False] * 5 + [True] * 3


def test_a_step_that_returns_no_mesh_is_named():
    def forgetful(mesh):
        mesh.compact()

    with pytest.raises(DataError, match="forgetful must return a Mesh, not NoneType"):
        Compose([forgetful, Compact()])(strip(1))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Compose(Compact()), "takes a list"),
        (lambda: Compose([Compact]), r"pass Compact\(...\)"),
        (lambda: Compose(["compact"]), "must be callable"),
        (lambda: apply_transform([Compact()], strip(1), (0,)), "must be callable"),
        (lambda: SampleCells(0), "positive integer"),
        (lambda: SamplePoints(1e4), "positive integer"),
        (lambda: SamplePoints(5, seed=0.5), "seed to be an integer"),
        (lambda: Crop([0, 0], [1, 1, 1]), "upper to be a list of 2 numbers"),
        (lambda: Crop([0, 2], [1, 1]), "lower to be at most upper"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(DataError, match=message):
        make()


def test_transforms_are_frozen_values_that_pickle():
    transform = Compose([Normalize(), Compact(), SampleCells(5), SamplePoints(5, seed=1)])
    assert pickle.loads(pickle.dumps(transform)) in {transform}
    assert SampleCells(5) != SamplePoints(5)
    with pytest.raises(dataclasses.FrozenInstanceError):
        SampleCells(5).n = 6


@pytest.mark.parametrize("sampler", [SampleCells, SamplePoints, SampleFarthestPoints])
def test_a_seed_fixes_the_draw_and_no_seed_alone_means_zero(sampler):
    mesh = strip(500)
    assert sampler(5, seed=1)(mesh) == sampler(5, seed=1)(mesh, rng()) != sampler(5, seed=2)(mesh)
    assert apply_transform(sampler(5, seed=1), mesh, (7, 7)) == sampler(5, seed=1)(mesh)
    assert sampler(5)(mesh) == sampler(5, seed=0)(mesh)
    assert apply_transform(sampler(5), mesh, (0, 0)) != apply_transform(sampler(5), mesh, (0, 1))


def test_no_global_generator_is_used():
    before = torch.get_rng_state(), pickle.dumps(np.random.get_state())
    Compose([SampleCells(5), SamplePoints(5)])(strip(9))
    assert torch.equal(torch.get_rng_state(), before[0])
    assert pickle.dumps(np.random.get_state()) == before[1]


def test_normalize_centres_the_bounding_box_and_reaches_the_unit_sphere():
    mesh = Mesh([[0, 0, 5], [6, 8, 5], [6, 4, 5]], [[0, 1, 2]], {"heat": [1, 2, 3]})
    result = Normalize()(mesh)
    torch.testing.assert_close(result.points, torch.tensor([[-0.6, -0.8, 0], [0.6, 0.8, 0], [0.6, 0, 0]]))
    assert result.replace(points=mesh.points) == mesh


@pytest.mark.parametrize(
    ("ends", "dtype"),
    [
        ((1e12, 1e12 + 0.25), torch.float64),
        ((1e38, 3e38), torch.float32),
        ((0, 1e-30), torch.float32),
        ((-60_000, 60_000), torch.float16),
    ],
)
def test_normalize_is_exact_at_extreme_offsets_and_scales(ends, dtype):
    points = Normalize()(Mesh(torch.tensor(ends, dtype=dtype)[:, None])).points
    torch.testing.assert_close(points, torch.tensor([[-1], [1]], dtype=dtype))


def test_normalize_makes_integer_points_float():
    assert Normalize()(Mesh(torch.tensor([[2**40], [2**40 + 1]]))) == Mesh([[-1], [1]])


@pytest.mark.parametrize("n_points", [0, 1, 7])
def test_normalize_puts_a_mesh_without_extent_at_the_origin(n_points):
    assert Normalize()(Mesh(torch.full((n_points, 3), 0.1))) == Mesh(torch.zeros(n_points, 3))


@pytest.mark.parametrize("transform", [Normalize(), SamplePoints(5), SampleFarthestPoints(2)])
@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
def test_coordinates_that_are_not_finite_are_an_error(transform, bad):
    with pytest.raises(DataError, match="NaN or infinite"):
        transform(Mesh([[0, 0, 0], [1, 0, 0], [0, bad, 0]], [[0, 1, 2]]))


def test_sample_cells_gives_each_cyclic_block_compacted():
    mesh, starts = strip(6), set()
    for seed in range(40):
        result = SampleCells(3)(mesh, rng(seed))
        start = int(result.cell_data["id"][0])
        assert result == mesh.slice_cells([(start + step) % 6 for step in range(3)]).compact()
        starts.add(start)
    assert starts == set(range(6))


@pytest.mark.parametrize("n", [4, 9])
def test_sample_cells_only_compacts_a_small_mesh(n):
    assert SampleCells(n)(strip(4)) == strip(4).slice_points(slice(6))


def test_sample_cells_gives_a_cyclic_block_of_a_cloud():
    cloud = Mesh(torch.zeros(4, 3), point_data={"id": [0, 1, 2, 3]})
    blocks = {tuple(SampleCells(3)(cloud, rng(seed)).point_data["id"].tolist()) for seed in range(30)}
    assert blocks == {(0, 1, 2), (1, 2, 3), (2, 3, 0), (3, 0, 1)}
    assert SampleCells(4)(cloud) == cloud


def test_sample_cells_never_scans_a_huge_mesh():
    mesh = Mesh(torch.zeros(1, 3).expand(2**44, 3), torch.tensor([[9, 2**43, 0]]).expand(2**44, 3))
    assert SampleCells(5)(mesh).cells.tolist() == [[1, 2, 0]] * 5


def test_sample_cells_reads_only_its_block_of_a_memmap(tmp_path):
    mesh = strip(1000)
    expected = SampleCells(10)(mesh)
    mesh.cells[~torch.isin(mesh.cell_data["id"], expected.cell_data["id"])] = -1
    mesh.save(tmp_path / "mesh")
    assert SampleCells(10)(Mesh.load(tmp_path / "mesh")) == expected


@pytest.mark.parametrize("chunk", [1, 100])
@pytest.mark.parametrize(("width", "dimensions"), [(2, 3), (3, 2), (3, 3), (4, 3)])
def test_sample_points_draws_cells_by_their_size(monkeypatch, chunk, width, dimensions):
    monkeypatch.setattr(simplices, "CHUNK_CELLS", chunk)
    unit = torch.cat([torch.zeros(1, dimensions), torch.eye(dimensions)])[:width]
    stretched = unit.clone()
    # Three times the size: one edge is stretched, and the others lean along it.
    stretched[1:, 0] = 3
    points = torch.cat([0 * unit, unit, 0 * unit, stretched])
    cells = torch.arange(4 * width).view(4, width)
    cloud = SamplePoints(8000)(Mesh(points, cells, {"cell": cells.flatten() // width}))
    shares = cloud.point_data["cell"].bincount() / 8000
    assert shares[[0, 2]].tolist() == [0, 0]
    assert shares[[1, 3]].tolist() == pytest.approx([0.25, 0.75], abs=0.02)
    assert ("normals" in cloud.point_data) == ((width, dimensions) == (3, 3))


def test_sample_points_is_uniform_inside_a_triangle():
    cloud = SamplePoints(8000)(Mesh(TRIANGLE, [[0, 1, 2]]))
    x, y, z = cloud.points.T
    assert (cloud.n_points, cloud.n_cells) == (8000, 0)
    assert ((x >= 0) & (y >= 0) & (x + y <= 1 + 1e-6) & (z == 0)).all()
    corners = [float(corner.float().mean()) for corner in (x > 0.5, y > 0.5, x + y < 0.5)]
    assert corners == pytest.approx([0.25] * 3, abs=0.02)
    assert cloud.point_data["normals"].tolist() == [[0, 0, 1]] * 8000


def test_sample_points_blends_quantities_and_copies_labels():
    fields = {
        "flow": {"heat": np.array([1.0, 3, 6]), "velocity": torch.tensor(TRIANGLE).half()},
        "colors": np.array([[0, 255], [200, 255], [0, 255]], np.uint8),
        "label": np.array([0, 10, 20], np.uint8),
        "wet": [False, True, False],
        "name": ["a", "b", "c"],
    }
    cloud = SamplePoints(50)(Mesh(TRIANGLE, [[0, 1, 2]], fields, {"part": [1]}, {"name": "wing"}))
    data, (x, y, _) = cloud.point_data, cloud.points.double().T
    nearest = torch.stack([1 - x - y, x, y]).argmax(0)
    torch.testing.assert_close(data["flow", "heat"], 1 + 2 * x + 5 * y, atol=1e-6, rtol=0)
    torch.testing.assert_close(data["flow", "velocity"], cloud.points.half())
    torch.testing.assert_close(data["colors"], torch.stack([(200 * x).round(), 255 + 0 * x], 1).byte())
    torch.testing.assert_close(data["label"], 10 * nearest.byte())
    torch.testing.assert_close(data["wet"], nearest == 1)
    assert list(data["name"]) == ["abc"[corner] for corner in nearest]
    assert (list(cloud.cell_data.keys()), cloud.global_data["name"]) == ([], "wing")


def test_sample_points_blends_given_normals_back_to_unit_length():
    cloud = SamplePoints(20)(Mesh(TRIANGLE, [[0, 1, 2]], {"normals": torch.tensor(TRIANGLE).float()}))
    torch.testing.assert_close(cloud.point_data["normals"], torch.nn.functional.normalize(cloud.points))
    blank = SamplePoints(2)(Mesh(TRIANGLE, [[0, 2, 1]], {"normals": torch.zeros(3, 3)}))
    assert blank.point_data["normals"].tolist() == [[0, 0, -1]] * 2


def test_sample_points_draws_evenly_when_no_cell_has_an_area():
    cloud = SamplePoints(30)(Mesh(TRIANGLE, [[0, 0, 0], [1, 1, 1]]))
    assert cloud.points.unique(dim=0).tolist() == [[0, 0, 0], [1, 0, 0]]
    assert not cloud.point_data["normals"].any()


def test_sample_points_reaches_cells_beyond_2_to_the_24():
    # A float32 running total would stop growing at 2^24 unit segments, before the last and longest.
    cells = torch.tensor([[0, 1]], dtype=torch.uint8).repeat(2**24 + 2, 1)
    cells[-1] = torch.tensor([2, 3])
    cloud = SamplePoints(2000)(Mesh([[-2], [-1], [0], [2**24]], cells))
    assert float((cloud.points >= 0).float().mean()) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(("n", "repeats"), [(6, {1}), (10, {1}), (25, {2, 3})])
def test_sample_points_repeats_no_point_of_a_cloud_until_all_are_used(n, repeats):
    source = Mesh(torch.arange(30.0).view(10, 3), point_data={"id": torch.arange(10)})
    cloud = SamplePoints(n)(source)
    ids = cloud.point_data["id"]
    assert (cloud.n_points, set(ids.unique(return_counts=True)[1].tolist())) == (n, repeats)
    assert cloud == source.slice_points(ids)


@pytest.mark.parametrize("transform", [Compact(), SampleCells(3), SamplePoints(3), SampleFarthestPoints(3)])
def test_a_mesh_with_no_points_stays_empty(transform):
    assert transform(Mesh([])) == Mesh([])


@pytest.mark.parametrize("transform", [Compact(), SampleCells(3), SamplePoints(3), SampleFarthestPoints(3)])
def test_a_cell_out_of_range_is_an_error(transform):
    with pytest.raises(DataError, match="a cell refers to point 3"):
        transform(Mesh(TRIANGLE, [[0, 1, 3]]))


def test_gradients_pass_through_a_pipeline():
    heat = torch.zeros(3, requires_grad=True)
    points = torch.tensor(TRIANGLE, dtype=torch.float32, requires_grad=True)
    cloud = Compose([Normalize(), SampleCells(1), SamplePoints(8)])(Mesh(points, [[0, 1, 2]], {"heat": heat}))
    (cloud.point_data["heat"].sum() + cloud.points.sum()).backward()
    assert float(heat.grad.sum()) == pytest.approx(8)
    assert points.grad.isfinite().all()


CONFIGS = {
    "Compact": {},
    "Compose": {"transforms": [{"_component_": "mmdata.transforms.Normalize"}]},
    "Crop": {"lower": [0, 0, 0], "upper": [2, 1, 1]},
    "Jitter": {"std": 0.1, "clip": 0.2},
    "CutPlane": {"origin": [0.25, 0, 0], "normal": [1, 0, 0]},
    "MeshToText": {"bins": 32, "bounds": [0, 9]},
    "Normalize": {},
    "RandomRotate": {"axis": [0, 1, 1], "vectors": ["U"], "tensors": ["stress"], "fixed": ["mix"]},
    "RandomScale": {"low": 0.5, "high": 2, "per_axis": True},
    "RenderViews": {
        "views": [[0, 0]],
        "size": 8,
        "field": "id",
        "value_range": [0, 9],
        "background": [0] * 3,
    },
    "Reorder": {"keep_ids": True},
    "SampleCells": {"n": 3},
    "SampleFarthestPoints": {"n": 3},
    "SamplePoints": {"n": 3, "surface": True},
    "SelectFields": {"fields": ["id"]},
    "StandardizeFields": {"stats": {"point_data.id": {"mean": 1, "std": 2}}, "fields": ["id"]},
}


@pytest.mark.parametrize("name", transforms.__all__)
def test_every_transform_is_a_value_from_a_config_that_leaves_its_input_alone(name):
    transform = instantiate({"_component_": f"mmdata.transforms.{name}", **CONFIGS[name]})
    assert {pickle.loads(pickle.dumps(transform)), dataclasses.replace(transform)} == {transform}

    def domain():
        return DomainMesh(strip(8), {"wall": strip(2), "lid": Mesh([]), "cut": strip(2).slice_points([])})

    given = domain()
    result = transform(given)
    assert (given, result) == (domain(), transform(domain()))
    if name not in ("MeshToText", "RenderViews"):
        assert [part.n_points > 0 for part in result.parts()] == [True, True, False, False]


def test_crop_and_reorder_apply_the_methods_to_each_part():
    mesh, box = strip(9).slice_cells([5, 0, 8, 2, 1]), ([0, 0, 0], [2, 1, 0])
    domain = DomainMesh(mesh, {"wall": strip(1)}, {"mach": 2})
    assert Crop(*box)(mesh).cell_data["id"].tolist() == [0, 2, 1]
    assert Crop(*box)(domain) == domain.map(lambda part: part.crop(*box))
    assert Reorder()(mesh) == mesh.reorder() != mesh
    assert Reorder(keep_ids=True)(domain) == domain.map(lambda part: part.reorder(keep_ids=True))


def test_a_domain_is_normalized_with_one_centre_and_one_scale():
    far = Mesh(np.array([[10.0, 4]]))
    domain = DomainMesh(Mesh([[2, 4], [4, 4]]), {"far": far, "lid": Mesh([])}, {"mach": 2})
    boundaries = {"far": Mesh(np.array([[1.0, 0]])), "lid": Mesh([])}
    assert Normalize()(domain) == DomainMesh(Mesh([[-1, 0], [-0.5, 0]]), boundaries, {"mach": 2})


@pytest.mark.parametrize("sampler", [SampleCells(5), SamplePoints(5), SampleFarthestPoints(5, seed=1)])
def test_each_part_of_a_domain_has_a_draw_of_its_own(sampler):
    mesh = strip(5000)
    both = sampler(DomainMesh(mesh, {"": mesh, "b": mesh}))
    assert len({str(part.points) for part in both.parts()}) == 3
    assert sampler(DomainMesh(strip(9), {"b": mesh})).boundaries["b"] == both.boundaries["b"]


def test_a_plain_function_is_given_the_domain_itself():
    domain = DomainMesh(strip(1), {"wall": strip(2)})
    assert Compose([lambda whole: whole.boundaries["wall"], Compact()])(domain) == strip(2).compact()


def test_sampled_points_carry_the_fields_of_their_cells():
    points = [[0], [1], [3]]
    cell_data = {"id": [10, 20], "cell_id": [1.5, 2.5], "tags": {"name": ["short", "long"]}}
    cloud = SamplePoints(40)(Mesh(points, [[0, 1], [1, 2]], {"id": [0, 0, 0]}, cell_data))
    data, second = cloud.point_data, cloud.points[:, 0] > 1
    assert 0 < second.sum() < 40
    assert data["id"].tolist() == [0] * 40
    assert torch.equal(data["cell_cell_id"], 10 + 10 * second)
    assert torch.equal(data["cell_id"], 1.5 + second)
    assert list(data["tags", "name"]) == ["long" if each else "short" for each in second]


def test_the_outside_of_a_volume_is_sampled_by_area_with_outward_normals():
    # An octahedron of four tetrahedra, wound both ways, and a flat one that repeats an outer face.
    points = torch.cat([torch.eye(3), -torch.eye(3)])
    cells = [[2, 5, 0, 1], [5, 2, 1, 3], [2, 5, 3, 4], [5, 2, 4, 0], [2, 0, 1, 1]]
    cloud = SamplePoints(4000, surface=True)(Mesh(points, cells, cell_data={"id": range(5)}))
    torch.testing.assert_close(cloud.points.abs().sum(1), torch.ones(4000))
    torch.testing.assert_close(cloud.point_data["normals"], cloud.points.sign() / 3**0.5)
    assert (cloud.point_data["id"].bincount() / 4000).tolist() == pytest.approx([0.25] * 4, abs=0.03)
    assert torch.equal(cloud.point_data["id"] == 0, (cloud.points[:, :2] > 0).all(1))


@pytest.mark.parametrize("dimensions", [1, 3, 5])
def test_farthest_points_match_the_plain_algorithm(dimensions):
    source = Mesh(rng().random((200, dimensions)), point_data={"id": torch.arange(200)})
    cloud = SampleFarthestPoints(30)(source)
    expected = [int(cloud.point_data["id"][0])]
    while len(expected) < 30:
        expected.append(int((source.points[:, None] - source.points[expected]).norm(dim=2).amin(1).argmax()))
    assert cloud == source.slice_points(expected)


def test_farthest_points_repeat_only_once_all_are_used_even_where_they_coincide():
    ids = (
        SampleFarthestPoints(6)(Mesh(torch.zeros(4, 3), point_data={"id": range(4)}))
        .point_data["id"]
        .tolist()
    )
    assert (sorted(ids[:4]), ids[4:]) == ([0, 1, 2, 3], ids[:2])


def test_farthest_points_of_a_surface_are_used_points_with_normals_and_cell_fields():
    cloud = SampleFarthestPoints(5)(strip(3))
    cloud = cloud.slice_points(cloud.point_data["id"].argsort())
    assert (cloud.n_cells, cloud.point_data["id"].tolist()) == (0, [0, 1, 2, 3, 4])
    assert cloud.point_data["cell_id"].tolist() == [0, 0, 0, 1, 2]
    assert cloud.point_data["normals"][0].tolist() == [0, 0, -1]


@pytest.mark.parametrize("sampler", [SamplePoints, SampleFarthestPoints])
def test_a_field_called_normals_that_holds_something_else_is_kept(sampler):
    mesh = Mesh(TRIANGLE, [[0, 1, 2]], {"normals": [7, 7, 7]})
    assert sampler(2)(mesh).point_data["normals"].tolist() == [7, 7]

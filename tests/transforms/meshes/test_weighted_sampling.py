import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh

from mmdata import DataError, DomainMesh, Mesh, PreparedDataset, multimodal_instruct_dataset, prepare
from mmdata.config.components import check_components, instantiate
from mmdata.config.config import load_config
from mmdata.errors import Code
from mmdata.mesh.tensors import simplices
from mmdata.transforms import Compose, Normalize, SamplePoints
from mmdata.transforms.meshes.as_config import as_config
from tests.samples import bytes_transform

RECIPE = Path(__file__).parents[3] / "recipes" / "simulation_fields_lora.yaml"


def rod(**cell_data):
    """Three segments of lengths 1, 2 and 5."""
    point_data = {"heat": [0.0, 0, -2, 4]}
    return Mesh([[0.0], [1], [3], [8]], [[0, 1], [1, 2], [2, 3]], point_data, {"id": [0, 1, 2], **cell_data})


def domain():
    return DomainMesh(rod(speed=[1, 0, 0]), {"wall": rod(), "inlet": rod().slice_points([0, 1])})


def sizes(mesh):
    return [part.n_points for part in mesh.parts()]


@pytest.mark.parametrize("chunk", [2, 100])
@pytest.mark.parametrize(
    ("weights", "shares"),
    [
        ("size", [1, 2, 5]),
        ("cells", [1, 1, 1]),
        ("point_data.heat", [0, 1, 3]),
        ("cell_data.heat", [3, 0, 1]),
        ("cell_data.size", [0, 0, 1]),
        ("flow.velocity", [5, 1, 0]),
        ("is_wet", [1, 0, 1]),
    ],
)
def test_cells_are_drawn_in_proportion_to_their_weights(monkeypatch, chunk, weights, shares):
    monkeypatch.setattr(simplices, "CHUNK_CELLS", chunk)
    flow = {"velocity": [[3.0, -4], [0, 1], [0, 0]]}
    mesh = rod(heat=[-3, 0, 1], size=[0, 0, 1], flow=flow, is_wet=[True, False, True])
    counts = SamplePoints(20_000, 0, weights=weights)(mesh).point_data["id"].bincount(minlength=3)
    np.testing.assert_allclose(counts / 20_000, np.divide(shares, sum(shares)), rtol=0.05)


def test_the_default_draw_of_a_seed_never_changes():
    step = SamplePoints(3, 7)
    assert step(rod()).points[:, 0].tolist() == [7.524897575378418, 3.6952366828918457, 5.825329780578613]
    wall = step(domain()).boundaries["wall"]
    assert wall.points[:, 0].tolist() == [5.611377716064453, 3.809629201889038, 0.04839710891246796]
    assert step(Mesh(rod().points)).points[:, 0].tolist() == [3.0, 0.0, 1.0]


def test_a_cloud_gives_each_weighted_point_once_before_any_repeats():
    cloud = Mesh([[0.0], [1], [2], [3]], point_data={"mass": [1, 0, -3, 4]})
    for step in (SamplePoints(3, 0, weights="mass"), SamplePoints(6, 0, weights="mass", repeat=False)):
        assert sorted(step(cloud).points[:, 0].tolist()) == [0, 2, 3]
    assert SamplePoints(3, 0, weights="cells")(cloud) == SamplePoints(3, 0)(cloud)
    firsts = [int(SamplePoints(1, seed, weights="mass")(cloud).points) for seed in range(1000)]
    np.testing.assert_allclose(np.bincount(firsts) / 1000, [1 / 8, 0, 3 / 8, 4 / 8], atol=0.04)


@pytest.mark.parametrize("cells", [[[0, 1]], None])
@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"w": [1, np.nan]}, Code.NON_FINITE_FIELD),
        ({"w": [1, np.inf]}, Code.NON_FINITE_FIELD),
        ({"w": [0, 0]}, Code.BAD_FIELD),
        ({"w": "text"}, Code.BAD_FIELD),
        ({"w": {"inner": [1, 2]}}, Code.MISSING_FIELD),
        ({}, Code.MISSING_FIELD),
    ],
)
def test_unusable_weights_are_refused(cells, fields, code):
    with pytest.raises(DataError, match=r"\bw'") as caught:
        SamplePoints(4, weights="w")(Mesh([[0.0], [1]], cells, fields, global_data={"w": 1}))
    assert caught.value.code == code


def test_a_small_cloud_repeats_its_points_by_weight():
    cloud = Mesh([[0.0], [1], [2], [3]], point_data={"mass": [1e-12, 0, -1, 3]})
    counts = SamplePoints(20_000, 0, weights="mass")(cloud).points[:, 0].long().bincount()
    assert counts[:2].tolist() == [1, 0]
    np.testing.assert_allclose(counts[2:], [5000, 15_000], rtol=0.03)


def test_a_name_of_both_a_point_field_and_a_cell_field_is_refused():
    with pytest.raises(DataError, match=r"point_data\.heat.*cell_data\.heat"):
        SamplePoints(4, weights="heat")(rod(heat=[1, 1, 1]))


@pytest.mark.parametrize("mesh", [Mesh([[0.0], [1]], [[0, -1]]), Mesh([[0.0], [np.nan]], [[0, 1]])])
def test_a_draw_by_cells_refuses_the_bad_cells_that_it_reads(mesh):
    with pytest.raises(DataError):
        SamplePoints(4, weights="cells")(mesh)


def test_each_part_gets_its_count_and_the_draw_that_it_would_get_alone():
    drawn = SamplePoints({"interior": 5, "wall": 3, "inlet": 0}, seed=1)(domain())
    assert sizes(drawn) == [5, 3, 0]
    assert drawn.interior == SamplePoints(5, seed=1)(domain()).interior
    assert drawn.boundaries["wall"] == SamplePoints(3, seed=1)(domain()).boundaries["wall"]
    assert sizes(SamplePoints({"wall": 3, "*": 7})(domain())) == [7, 3, 7]
    assert SamplePoints({"interior": 5}, seed=1)(rod()) == SamplePoints(5, seed=1)(rod())


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"n": {"wal": 3, "*": 1}}, "'wal'.*Did you mean 'wall'"),
        ({"n": {"interior": 3, "wall": 3}}, "'inlet'"),
        ({"n": 3, "weights": {"wal": "cells", "*": "size"}}, "'wal'"),
        ({"n": 3, "weights": {"interior": "speed", "inlet": "size"}}, "'wall'"),
        ({"n": 3, "weights": "speed"}, "part 'wall'.*'speed'"),
    ],
)
def test_no_part_is_guessed_or_dropped(arguments, named):
    with pytest.raises(DataError, match=named):
        SamplePoints(**arguments)(domain())


def test_each_part_can_have_its_own_weights():
    drawn = SamplePoints(50, 0, weights={"interior": "speed", "*": "cells"})(domain())
    assert drawn.interior.point_data["id"].tolist() == [0] * 50
    assert drawn.boundaries == SamplePoints(50, 0, weights="cells")(domain()).boundaries


@pytest.mark.parametrize(
    "arguments",
    [{"n": n} for n in ({}, {"wall": 0}, {"wall": -1}, {"wall": 1.5}, {1: 1})]
    + [{"n": 1, "weights": weights} for weights in (None, "", [1, 2], {}, {"wall": 1})],
)
def test_bad_arguments_are_refused_at_once(arguments):
    with pytest.raises(DataError, match="SamplePoints needs"):
        SamplePoints(**arguments)


def test_counts_and_weights_are_written_to_a_config_and_read_back():
    step = SamplePoints({"wall": np.int64(3), "*": 2}, weights={"wall": "heat", "*": "cells"})
    config = json.loads(json.dumps(as_config(step)))
    check_components(config, "mesh_transform")
    assert len({step, instantiate(config), pickle.loads(pickle.dumps(step))}) == 1


def test_a_step_without_weights_is_recorded_as_earlier_stores_and_checkpoints_have_it():
    expected = {"_component_": "mmdata.transforms.SamplePoints", "n": 8, "seed": 1, "surface": True}
    assert as_config(SamplePoints(8, 1, True)) == expected


def test_a_store_draws_by_counts_and_weights_in_each_epoch(tmp_path):
    domain().save(tmp_path / "case")
    rows = [{"input": "Hot?", "output": "Yes.", "mesh": str(tmp_path / "case")}]
    steps = Compose([SamplePoints({"interior": 5, "*": 2}, weights={"interior": "speed", "*": "cells"})])
    dataset = multimodal_instruct_dataset(bytes_transform, source=rows, mesh_transform=steps)
    prepare(dataset, tmp_path / "store")
    store, draws = PreparedDataset(tmp_path / "store"), []
    assert store.sizes["mesh_points"].tolist() == [9]
    for epoch in range(2):
        store.set_epoch(epoch)
        dataset.set_epoch(epoch)
        draws += store[0]["meshes"]
        assert dataset[0]["meshes"] == draws[-1:]
    assert draws[0] != draws[1]
    assert sizes(draws[1]) == [5, 2, 2]


def flow_past_a_sphere():
    """Potential flow around a unit sphere, whose pressure coefficient peaks at 1 where the flow stops.

    The layers of tetrahedra start 0.01 thick and grow by a fifth each, to a far field at 21 radii.
    """
    radii = 1 + np.cumsum([0, *(0.01 * 1.2 ** np.arange(33))])
    sphere = trimesh.creation.icosphere(3)
    points = (radii[:, None, None] * sphere.vertices).reshape(-1, 3)
    prisms = np.hstack([np.sort(sphere.faces), np.sort(sphere.faces) + len(sphere.vertices)])
    layer = prisms[:, [[0, 1, 2, 3], [1, 2, 3, 4], [2, 3, 4, 5]]].reshape(-1, 4)
    cells = np.concatenate([layer + number * len(sphere.vertices) for number in range(len(radii) - 1)])
    r = np.linalg.norm(points, axis=1, keepdims=True)
    velocity = [1, 0, 0] * (1 + 0.5 / r**3) - 1.5 * points[:, :1] * points / r**5
    return Mesh(points, cells, {"pressure": 1 - (velocity**2).sum(1)})


def test_the_simulation_recipe_finds_the_pressure_peak_that_a_draw_by_size_misses():
    mesh = flow_past_a_sphere()
    assert float(mesh.point_data["pressure"].max()) == pytest.approx(1)
    steps = load_config(RECIPE).dataset["mesh_transform"]["transforms"]
    (sampler,) = [step for step in steps if step["_component_"].endswith("SamplePoints")]
    by_recipe = [instantiate(sampler | {"seed": seed})(mesh) for seed in range(8)]
    by_size = [SamplePoints(8192, seed)(mesh) for seed in range(8)]

    def peaks(clouds):
        return [float(cloud.point_data["pressure"].max()) for cloud in clouds]

    assert min(peaks(by_recipe)) > 0.9
    assert max(peaks(by_size)) < 0.9
    assert 0.1 < np.median(peaks(by_size)) < 0.3
    assert 4 < np.mean([int((torch.norm(cloud.points, dim=1) < 2).sum()) for cloud in by_size]) < 8


def test_only_a_cloud_can_fall_short_of_n_without_repeats():
    sampler, cloud = SamplePoints(9, repeat=False), Mesh(rod().points)
    assert sorted(sampler(cloud).points.flatten().tolist()) == [0, 1, 3, 8]
    assert [sampler(rod()).n_points, SamplePoints(3, repeat=False)(cloud).n_points] == [9, 3]


def test_the_simulation_recipe_keeps_the_meshs_own_size_and_the_rows_globals():
    mesh = flow_past_a_sphere()
    mesh = mesh.replace(point_data={"pressure": mesh.point_data["pressure"], "velocity": mesh.points})
    steps = instantiate(load_config(RECIPE).dataset["mesh_transform"])
    rows = [{"input": "Drag?", "output": "Low.", "mesh": mesh, "mach": 0.5}]
    dataset = multimodal_instruct_dataset(
        bytes_transform, source=rows, mesh_transform=steps, mesh_globals=["mach"]
    )
    expected = {"mach": torch.tensor(0.5), **Normalize(record=True)(mesh).global_data.to_dict()}
    torch.testing.assert_close(dataset[0]["meshes"][0].global_data.to_dict(), expected, rtol=0, atol=0)

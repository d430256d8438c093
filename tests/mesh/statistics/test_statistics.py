import math
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mmdata
from mmdata import DataError, DomainMesh, Mesh, field_stats, reduce_parts
from mmdata.mesh.statistics import fields as statistics
from tests.samples import COLUMN_MAP, assert_same, bytes_transform

NAN, INF = math.nan, math.inf
JOINED = {"sum": torch.sum, "prod": torch.prod, "product": torch.prod, "min": torch.amin, "max": torch.amax}


def cloud(values):
    return Mesh(torch.zeros(len(values), 3), point_data={"value": values})


def figures(stats):
    return {name: value.tolist() for name, value in vars(stats).items()}


@given(
    st.lists(st.sampled_from([0, 1, 3, 128, 200]), min_size=1, max_size=5).filter(any),
    st.sampled_from(list(JOINED)),
    st.sampled_from([0, 1, -1, None]),
    st.sampled_from([torch.float32, torch.float64, torch.int16, torch.uint8, torch.bool]),
)
def test_reduce_parts_equals_the_reduction_of_the_concatenation(sizes, op, dim, dtype):
    rng = np.random.default_rng(sum(sizes))
    bounds = (0.9, 1.1) if dtype.is_floating_point else (0.9, 9)
    parts = [torch.tensor(rng.uniform(*bounds, (size, 2, 3))).to(dtype) for size in sizes]
    parts = [part.movedim(0, dim or 0) for part in parts]
    joined = torch.cat(parts, dim or 0)
    expected = JOINED[op](joined.flatten(), 0) if dim is None else JOINED[op](joined, dim)
    torch.testing.assert_close(reduce_parts(iter(parts), op, dim), expected, rtol=2e-5, atol=0)


@pytest.mark.parametrize("op", JOINED)
def test_reduce_parts_spreads_nans_and_promotes_dtypes(op):
    parts = [torch.tensor([[2, 3]]), torch.tensor([[NAN, 0.5]]), torch.empty(0, 2).double()]
    assert_same(reduce_parts(parts, op), JOINED[op](torch.cat(parts), 0))


def test_reduce_parts_keeps_counting_past_the_precision_of_its_parts():
    assert reduce_parts([torch.tensor([2.0**24]), *[torch.ones(1)] * 8], "sum") == 2**24 + 8
    assert reduce_parts([torch.full((2,), sign * 6e4).half() for sign in (1, -1)], "sum") == 0
    assert reduce_parts([np.array([2**60]), [], [1]], "max").dtype == torch.int64


def test_reduce_parts_of_no_values_is_the_identity_or_an_error():
    assert_same([reduce_parts([], "sum"), reduce_parts([], "prod")], [torch.tensor(0.0), torch.tensor(1.0)])
    assert_same(reduce_parts([torch.empty(0, 2).int()], "prod"), torch.tensor([1, 1]))
    for parts in ([], [torch.empty(0, 2)]):
        with pytest.raises(DataError, match="no min of parts that hold no values"):
            reduce_parts(parts, "min")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([torch.ones(2, 3), torch.ones(2, 1)], "sum"), "part 1 does not fit"),
        (([torch.ones(2)], "sum", 1), "no dimension 1"),
        ((["text"], "sum"), "part 0 must be a tensor"),
        (([], "mean"), "unknown operation 'mean'"),
    ],
)
def test_reduce_parts_refuses_misfits(arguments, message):
    with pytest.raises(DataError, match=message):
        reduce_parts(*arguments)


@pytest.mark.parametrize("chunk", [50, 1 << 20])
@pytest.mark.parametrize("components", [(), (1,), (3,), (2, 2), (0,)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int32, torch.bool])
def test_statistics_equal_those_of_the_concatenation(monkeypatch, chunk, components, dtype):
    monkeypatch.setattr(statistics, "CHUNK_VALUES", chunk)
    rng = np.random.default_rng(0)
    parts = [torch.tensor(rng.normal(n, 9, (2 * n, *components))).to(dtype)[::2] for n in (0, 1, 2500, 0, 7)]
    joined = torch.cat(parts).double().numpy()
    expected = {name: getattr(joined, name)(0) for name in ("sum", "min", "max", "mean", "std")}
    expected |= {"count": np.full(components, 2508), "nan_count": np.full(components, 0)}
    actual = vars(field_stats(map(cloud, parts))["value"])
    expected = {name: torch.tensor(value) for name, value in expected.items()}
    torch.testing.assert_close(actual, expected, rtol=1e-12, atol=0)


def test_a_large_mean_costs_no_digits():
    parts = [torch.tensor([1.0, 2, 4, 4]).double() / 8 + step for step in range(50)]
    stats = field_stats(cloud(part + 1e15) for part in parts)["value"]
    assert float(stats.std) == pytest.approx(float(torch.cat(parts).std(correction=0)), rel=1e-13)
    assert float(stats.mean) == 1e15 + float(torch.cat(parts).mean())


def test_nans_are_counted_reported_and_left_out():
    meshes = [cloud([[NAN, NAN, 1]] * 1500), cloud([[1, NAN, 1], [3, NAN, NAN]])]
    with pytest.warns(UserWarning, match="'point_data.value': 3003"):
        stats = field_stats(meshes)["value"]
    expected = {"count": [2, 0, 1501], "nan_count": [1500, 1502, 1], "sum": [4.0, 0.0, 1501.0]}
    expected |= {"min": [1.0, NAN, 1.0], "max": [3.0, NAN, 1.0], "mean": [2.0, NAN, 1.0]}
    assert_same(figures(stats), expected | {"std": [1.0, NAN, 0.0]})


def test_an_infinity_shows_in_the_results():
    stats = field_stats([cloud([INF]), cloud([1.0, 2.0])])["value"]
    assert_same(list(figures(stats).values()), [3, 0, INF, 1.0, INF, INF, NAN])


def test_empty_parts_add_nothing_whatever_their_shape():
    flat = Mesh([[1, 2], [3, 6]])
    assert field_stats([Mesh([]), flat, Mesh([])])["points"].mean.tolist() == [2, 4]
    assert field_stats(Mesh([]))["points"].count.tolist() == [0, 0, 0]
    assert field_stats([]) == {}


def test_every_field_of_numbers_is_found_by_its_name():
    points = {"heat": [1, 3], "flow": {"wave": [1 + 2j, 3 + 6j]}, "tag": ["a", "b"]}
    mesh = Mesh([[0], [1]], [[0, 1]], points, {"heat": [7]}, {"mach": 0.5, "wind": [1, 2], "name": "rod"})
    stats = field_stats([mesh, mesh])
    assert {name: each.sum.tolist() for name, each in stats.items()} == {
        "points": [2],
        "point_data.heat": 8,
        "point_data.flow.wave": [8, 16],
        "cell_data.heat": 14,
        "global_data.mach": 1,
        "global_data.wind": [2, 4],
    }
    assert stats["flow.wave"] is stats["point_data.flow.wave"]
    assert list(field_stats(mesh, ["flow", "cell_data.heat"])) == ["point_data.flow.wave", "cell_data.heat"]
    with pytest.raises(KeyError, match=r"'point_data.heat', 'cell_data.heat'"):
        stats["heat"]


def test_the_parts_of_a_domain_count_together():
    domain = DomainMesh(cloud([1.0, 2]), {"wall": cloud([6.0]), "lid": Mesh([])}, {"mach": 0.5})
    stats = field_stats([domain, {"meshes": [domain]}])
    assert (stats["value"].count, stats["value"].mean, stats["mach"].count) == (6, 3, 2)


def test_a_dataset_and_its_store_give_the_statistics_of_their_meshes(rows_file, tmp_path):
    dataset = mmdata.multimodal_instruct_dataset(bytes_transform, source=rows_file, column_map=COLUMN_MAP)
    expected = figures(field_stats(cloud([*range(42), *range(4)] * 2))["value"])
    for source in (dataset, mmdata.prepare(dataset, tmp_path / "store")):
        assert figures(field_stats(source)["heat"]) == pytest.approx(expected, rel=1e-14)


def test_nothing_is_kept_of_a_part_once_it_is_counted():
    alive = weakref.WeakSet()

    def parts(n):
        for _ in range(n):
            assert len(alive) <= 2
            alive.add(part := torch.ones(100))
            yield part

    def peak_bytes(n):
        tracemalloc.start()
        assert field_stats(map(cloud, parts(n)))["value"].sum == 100 * n
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert reduce_parts(parts(20), "sum") == 2000
    field_stats(cloud([1.0]))
    assert peak_bytes(1000) < peak_bytes(10) + 30_000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([cloud([1]), cloud([[1, 2]])],), r"'point_data.value' has components of shape \(2,\) in item 1"),
        (([cloud([1])], ["valve"]), "called 'valve'. Did you mean 'value'"),
        (([cloud([1]), {"tokens": [1]}],), "item 1 is neither a mesh nor a sample"),
        (("store",), "takes meshes, a dataset or a PreparedDataset"),
    ],
)
def test_bad_input_to_field_stats_is_named(arguments, message):
    with pytest.raises(DataError, match=message):
        field_stats(*arguments)


@pytest.mark.parametrize("op", JOINED)
@pytest.mark.parametrize("dim", [0, None])
@pytest.mark.parametrize("components", [(), (3,), (2, 5), (300,)])
def test_reduce_parts_of_small_parts_in_every_form(op, dim, components):
    rng = np.random.default_rng(0)
    sizes = [5, 0, 1, 255, 256, 257, 600, 40, 7, 9]
    parts = [torch.tensor(rng.uniform(0.99, 1.01, (size, *components))) for size in sizes]
    parts[6], parts[8] = parts[6][::2], parts[8].bfloat16()
    joined = torch.cat(parts)
    expected = JOINED[op](joined.flatten() if dim is None else joined, 0)
    parts[7], parts[8] = parts[7].numpy(), parts[8].double()
    torch.testing.assert_close(reduce_parts(parts, op, dim), expected, rtol=1e-10, atol=0)


@pytest.mark.parametrize("op", JOINED)
def test_reduce_parts_keeps_a_nan_from_a_later_small_part(op):
    parts = [torch.ones(400, 2) for _ in range(3)]
    parts[1][3, 0] = NAN
    assert_same(reduce_parts(parts, op), torch.tensor([NAN, 1200.0 if op == "sum" else 1.0]))


def test_reduce_parts_reads_each_part_before_it_asks_for_the_next():
    reused = torch.empty(4)
    assert reduce_parts((reused.fill_(value) for value in (1, 2, 3, 4)), "sum") == 40


def test_reduce_parts_keeps_the_gradient_of_a_later_small_part():
    last = torch.ones(2, requires_grad=True)
    reduce_parts([torch.ones(2), torch.full((2,), 3.0), last], "prod").backward()
    assert last.grad.tolist() == [9, 9]


@pytest.mark.parametrize("misfit", [torch.ones(3, 2), torch.ones(3), torch.tensor(1.0)])
def test_reduce_parts_refuses_a_later_small_part_of_another_shape(misfit):
    with pytest.raises(DataError, match="part 2 "):
        reduce_parts([torch.ones(2, 3), torch.ones(2, 3), misfit], "sum")


def test_a_result_unpickles_under_the_module_name_of_the_first_release():
    stats = field_stats(cloud([1.0, 3.0]))
    # Protocol 2 writes module names as plain lines.
    released = pickle.dumps(stats, 2).replace(b"mmdata.mesh.statistics.fields\n", b"mmdata.mesh.statistics\n")
    assert b"mmdata.mesh.statistics\nFieldStats" in released
    assert figures(pickle.loads(released)["value"]) == figures(stats["value"])

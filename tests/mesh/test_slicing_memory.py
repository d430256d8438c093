"""Memory follows what is kept. The huge meshes here are expanded views, so a table over them cannot exist."""

import tracemalloc

import numpy as np
import pytest
import torch

from mmdata import Mesh
from mmdata.mesh import compiled_engine, torch_engine
from mmdata.mesh.slicing import compact, slice_points

HUGE = 2**44
FAR = HUGE - 1

each_default_engine = pytest.mark.parametrize(
    "default", [compiled_engine.CompiledEngine(), torch_engine.TorchEngine()], ids=["compiled", "torch"]
)


def points(n_points):
    return torch.zeros(1, 3).expand(n_points, 3)


def peak_bytes(function):
    """NumPy reports its arrays to tracemalloc, and the compiled path allocates through NumPy."""
    function()
    tracemalloc.start()
    try:
        result = function()
        return tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()


@each_default_engine
def test_a_small_slice_of_a_huge_mesh_allocates_nothing_as_long_as_its_points(default):
    mesh = Mesh(points(HUGE), [[0, FAR, 7], [7, 8, 9]])
    assert slice_points(mesh, [-1, 7, 0], default).cells.tolist() == [[2, 0, 1]]
    assert slice_points(mesh, slice(7, 10), default).cells.tolist() == [[0, 1, 2]]
    assert compact(mesh, default).cells.tolist() == [[0, 4, 1], [1, 2, 3]]


def test_a_cloud_skips_the_remap(engine):
    assert slice_points(Mesh(points(HUGE)), [0, FAR], engine).n_points == 2


@pytest.mark.parametrize(
    ("module", "default", "search"),
    [
        (compiled_engine, compiled_engine.CompiledEngine(), "_keep_by_hash"),
        (torch_engine, torch_engine.TorchEngine(), "_positions_by_search"),
    ],
    ids=["compiled", "torch"],
)
@pytest.mark.parametrize(
    ("n_points", "n_kept", "searches"), [(192, 2, False), (193, 2, True), (256, 4, False), (257, 4, True)]
)
def test_search_takes_over_past_64_times_the_entries_and_the_kept_points(
    monkeypatch, module, default, search, n_points, n_kept, searches
):
    calls, original = [], getattr(module, search)
    monkeypatch.setattr(module, search, lambda *arguments: calls.append(1) or original(*arguments))
    slice_points(Mesh(points(n_points), [[0, 1, 2]]), [-1, *range(n_kept - 1)], default)
    assert bool(calls) == searches


@pytest.mark.parametrize("n_points", [1_900_000, 100_000_000])
def test_a_block_of_10k_scattered_cells_takes_under_2_mib(n_points):
    mesh = Mesh(points(n_points), np.random.default_rng(0).integers(n_points, size=(50_000, 3)))
    peak, _ = peak_bytes(lambda: mesh.slice_cells(slice(20_000, 30_000)).compact())
    assert peak < 2 * 2**20


def test_a_whole_mesh_slice_needs_under_4_bytes_a_point_beyond_what_it_keeps():
    rng, n_points = np.random.default_rng(0), 200_000
    mesh = Mesh(torch.zeros(n_points, 3), rng.integers(n_points, size=(2 * n_points, 3), dtype=np.int32))
    ids = rng.permutation(n_points)[: n_points // 2]
    peak, result = peak_bytes(lambda: mesh.slice_points(ids))
    assert peak < result.points.nbytes + result.cells.nbytes + 8 * result.n_cells + 4 * n_points

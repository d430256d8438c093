"""Memory follows what is kept. The huge meshes here are expanded views, so a table over them cannot exist."""

import tracemalloc

import numpy as np
import pytest
import torch

from mmdata import Mesh
from mmdata.mesh.slicing import compiled_engine, torch_engine
from mmdata.mesh.slicing.workers import Workers
from tests.mesh.slicing.support import compact, slice_cells, slice_points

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


LAYOUTS = {
    "int64": lambda cells: cells,
    "int32": lambda cells: cells.astype(np.int32),
    "uint32": lambda cells: cells.astype(np.uint32),
    "strided": np.asfortranarray,
}
each_layout = pytest.mark.parametrize("layout", LAYOUTS)


@each_layout
@pytest.mark.parametrize("n_points", [30_000, 1_900_000, 100_000_000, HUGE])
def test_a_block_of_10k_scattered_cells_takes_under_2_mib(n_points, layout):
    cells = np.random.default_rng(0).integers(min(n_points, 2**31), size=(200_000, 3))
    mesh = Mesh(points(n_points), LAYOUTS[layout](cells), {"velocity": points(n_points)})
    peak, _ = peak_bytes(lambda: mesh.slice_cells(slice(20_000, 30_000)).compact())
    assert peak < 2 * 2**20


N_POINTS = 200_000
ORDER = np.random.default_rng(0).permutation(N_POINTS)
FROM_THE_END, MASK = ORDER - N_POINTS, ORDER % 2 == 0
WHOLE_MESH_SLICES = {
    "few": lambda mesh, engine: slice_points(mesh, ORDER[:100], engine),
    "half": lambda mesh, engine: slice_points(mesh, ORDER[: N_POINTS // 2], engine),
    "all, shuffled": lambda mesh, engine: slice_points(mesh, ORDER, engine),
    "from the end": lambda mesh, engine: slice_points(mesh, FROM_THE_END, engine),
    "mask": lambda mesh, engine: slice_points(mesh, MASK, engine),
    "cells": lambda mesh, engine: slice_cells(mesh, ORDER, engine),
    "compact": compact,
}


@each_layout
@pytest.mark.parametrize("name", WHOLE_MESH_SLICES)
def test_a_whole_mesh_slice_needs_under_4_bytes_a_point_beyond_its_result_and_ids(name, layout):
    cells = np.random.default_rng(0).integers(N_POINTS, size=(2 * N_POINTS, 3))
    mesh = Mesh(torch.zeros(3, N_POINTS).T, LAYOUTS[layout](cells))
    # A part's scratch does not grow with the mesh, so a small mesh in small parts stands for a large one.
    engine = compiled_engine.CompiledEngine(workers=Workers(part_rows=4096, thread_limit=lambda: 1))
    peak, result = peak_bytes(lambda: WHOLE_MESH_SLICES[name](mesh, engine))
    new_points = 0 if result.points is mesh.points else result.points.nbytes
    ids = 8 * (result.n_cells if name == "cells" else result.n_points)
    assert peak - new_points - result.cells.nbytes - ids < 4 * N_POINTS

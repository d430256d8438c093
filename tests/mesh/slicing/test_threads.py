"""Large slices use torch's number of threads, and leave nothing behind that a fork could break."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

from mmdata import DataError, Mesh
from mmdata.mesh.slicing.compiled_engine import CompiledEngine
from mmdata.mesh.slicing.kernels import bitsets, copying, kept_cells
from mmdata.mesh.slicing.workers import Workers
from tests.mesh.slicing.support import (
    EAGER_THREADS,
    ENGINES,
    compact,
    mesh_with_fields,
    reference_compact,
    reference_slice_cells,
    reference_slice_points,
    slice_cells,
    slice_points,
)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def started(monkeypatch):
    threads, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: threads.append(thread) or start(thread))
    return threads


def meet_in(monkeypatch, module, kernel_name, n_threads):
    """Hold each thread at its first call of the kernel until `n_threads` are there at once."""
    barrier, seen, kernel = threading.Barrier(n_threads, timeout=60), set(), getattr(module, kernel_name)

    def wait_and_run(*arguments):
        if len(seen) < n_threads:
            seen.add(threading.get_ident())
            barrier.wait()
        return kernel(*arguments)

    monkeypatch.setattr(module, kernel_name, wait_and_run)
    return seen


IDS = np.random.default_rng(1).integers(1500, size=2500).tolist()
OPERATIONS = {
    "points": (
        lambda mesh, engine: slice_points(mesh, IDS, engine),
        lambda m: reference_slice_points(m, IDS),
    ),
    "cells": (lambda mesh, engine: slice_cells(mesh, IDS, engine), lambda m: reference_slice_cells(m, IDS)),
    "compact": (compact, reference_compact),
}


@pytest.mark.parametrize(
    ("operation", "module", "kernel"),
    [
        ("points", kept_cells, "select_cells"),
        ("points", kept_cells, "rank_cells"),
        ("points", copying, "gather_rows"),
        ("cells", copying, "copy_entries"),
        ("compact", bitsets, "mark_members"),
        ("compact", bitsets, "rank_entries"),
    ],
)
def test_three_threads_at_once_match_the_reference(monkeypatch, operation, module, kernel):
    mesh = mesh_with_fields(1600, np.random.default_rng(0).integers(1500, size=(3001, 3)))
    run, reference = OPERATIONS[operation]
    seen = meet_in(monkeypatch, module, kernel, 3)
    assert run(mesh, ENGINES["threads"]) == reference(mesh)
    assert len(seen) == 3


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("dtype", [np.int64, np.uint32, np.int16])
def test_strided_and_narrow_tensors_are_converted_part_by_part(operation, dtype):
    packed = mesh_with_fields(1600, np.random.default_rng(0).integers(1500, size=(3001, 3)))
    strided = packed.replace(
        points=np.asfortranarray(packed.points.numpy()), cells=packed.cells.numpy().astype(dtype, order="F")
    )
    run, reference = OPERATIONS[operation]
    assert run(strided, ENGINES["threads"]) == reference(packed)


@pytest.mark.parametrize(
    ("n_threads", "n_cells", "n_helpers"), [(1, 2**20, 0), (3, 2**20, 2), (64, 2**20, 3), (3, 100_000, 0)]
)
def test_a_slice_uses_torchs_threads_as_far_as_its_size_repays_them(
    set_threads, started, n_threads, n_cells, n_helpers
):
    set_threads(n_threads)
    assert Mesh(torch.zeros(2, 3), np.zeros((n_cells, 3), np.int32)).slice_points([1]).n_cells == 0
    assert len(started) == n_helpers
    assert not any(thread.is_alive() for thread in started)


def test_an_error_in_a_helper_reaches_the_caller_after_all_have_stopped(started):
    failed = threading.Event()

    def work(part):
        if threading.current_thread() not in started:
            assert failed.wait(60)
            return
        failed.set()
        raise DataError("bad part")

    with pytest.raises(DataError, match="bad part"):
        EAGER_THREADS.run(work, 1000)
    assert [thread.is_alive() for thread in started] == [False, False]


def test_the_caller_does_all_the_work_where_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    done = []
    EAGER_THREADS.run(lambda part: done.extend(range(200)[part]), 200)
    assert done == list(range(200))


@pytest.mark.parametrize("operation", OPERATIONS)
def test_the_longer_parts_of_one_thread_match_the_reference(operation):
    mesh = mesh_with_fields(1600, np.random.default_rng(0).integers(1500, size=(3001, 3)))
    run, reference = OPERATIONS[operation]
    engine = CompiledEngine(gather_rows=0, workers=Workers(part_rows=64, thread_limit=lambda: 1))
    assert run(mesh, engine) == reference(mesh)


@pytest.mark.parametrize("n_threads", [1, 2])
def test_parts_never_share_a_word_of_a_bitset(n_threads):
    workers, starts = Workers(thread_limit=lambda: n_threads), []
    for part_rows in (None, workers.long_part_rows()):
        workers.run(lambda part: starts.append(part.start), 1_000_000, part_rows)
    assert {start % 64 for start in starts} == {0}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.slow
def test_a_forked_child_slices_on_threads_after_its_parent_did():
    script = """
import os, signal, threading, numpy as np, torch
from mmdata import Mesh

torch.set_num_threads(2)
rng, n_points = np.random.default_rng(0), 300_000
fields = {"colors": rng.integers(9, size=(n_points, 3), dtype=np.uint8), "b": torch.ones(n_points).bfloat16()}
mesh = Mesh(torch.rand(3, n_points).T, rng.integers(n_points, size=(2 * n_points, 3), dtype=np.int32), fields)
ids, mask = rng.permutation(n_points).astype(np.int32), rng.integers(2, size=n_points, dtype=np.uint8)

def slices():
    results = mesh.slice_points(ids), mesh.slice_points(mask), mesh.slice_cells(ids).compact()
    return [part.numpy().tobytes() for m in results for part in (m.points, m.cells, m.point_data["colors"])]

expected = slices()
torch.ones(10**6).sum()  # From here on, any parallel loop of torch's would hang a child.
if os.fork() == 0:
    signal.alarm(60)
    started, start = [], threading.Thread.start
    threading.Thread.start = lambda thread: started.append(thread) or start(thread)
    os._exit(0 if slices() == expected and started else 1)
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[3])

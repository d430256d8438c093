"""How the kernels are loaded and compiled, and that they stay inside their arrays."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
import torch

from mmdata import DataError
from mmdata.mesh import jit
from mmdata.mesh.slicing.compiled_engine import CompiledEngine
from mmdata.mesh.slicing.kernels import bitsets, kept_cells

ROOT = Path(__file__).parents[3]


@pytest.mark.slow
def test_numba_is_imported_by_the_first_slice_and_not_before():
    script = """
import sys
from mmdata import Mesh
from mmdata.transforms import Compose, Normalize, SampleCells
mesh = Compose([Normalize()])(Mesh([[0, 0], [1, 0], [0, 1]], [[0, 1]]))
assert "numba" not in sys.modules
assert SampleCells(5)(mesh).n_points == 2
assert "numba" in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


def test_kernels_are_serial_cached_and_release_the_gil():
    options = kept_cells.select_cells.targetoptions
    assert (options["nogil"], options.get("parallel", False)) == (True, False)
    assert kept_cells.select_cells.stats.cache_path is not None


def test_a_kernel_still_runs_where_no_cache_can_be_written(tmp_path, monkeypatch):
    # A file where each cache folder would go stops root too, which permissions would not.
    source = tmp_path / "module.py"
    source.write_text("def double(number):\n    return 2 * number\n")
    (tmp_path / "__pycache__").touch()
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, os.fspath(source))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    namespace = {"__name__": "module"}
    exec(compile(source.read_text(), source, "exec"), namespace)
    double = jit.kernel(namespace["double"])
    assert (double(21), double.stats.cache_path) == (42, None)


@pytest.mark.slow
def test_a_read_only_install_slices_and_loads_its_kernels_from_the_users_cache(tmp_path):
    install = tmp_path / "install"
    shutil.copytree(ROOT / "mmdata", install / "mmdata", ignore=shutil.ignore_patterns("__pycache__"))
    for package in install.rglob("__init__.py"):
        (package.parent / "__pycache__").touch()
    before = sorted(install.rglob("*"))
    script = """
import mmdata
from mmdata.mesh.slicing.kernels import bitsets
assert mmdata.Mesh([[0], [1], [2]], [[0, 1], [1, 2]]).slice_cells(1).compact().cells.tolist() == [[0, 1]]
counts = [kernel.stats for kernel in vars(bitsets).values() if hasattr(kernel, "stats")]
print(bitsets.__file__, any(each.cache_misses for each in counts), any(each.cache_hits for each in counts))
"""
    environment = os.environ | {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path), "NUMBA_CACHE_DIR": ""}
    for compiled_and_loaded in ("True False", "False True"):
        output = subprocess.check_output(
            [sys.executable, "-c", script], cwd=install, env=environment, text=True
        )
        assert output == f"{install / 'mmdata/mesh/slicing/kernels/bitsets.py'} {compiled_and_loaded}\n"
    assert sorted(install.rglob("*")) == before


@pytest.mark.parametrize("first", [-1, 1])
def test_the_gather_refuses_a_run_of_rows_that_leaves_the_field(first):
    with pytest.raises(DataError, match="only 64 rows"):
        CompiledEngine(gather_rows=0).take(torch.zeros(64, 3), torch.arange(first, first + 64))


@pytest.mark.parametrize("field", [torch.zeros(4, 3), torch.zeros(3, 4).T], ids=["packed", "strided"])
def test_numpys_gather_also_refuses_a_row_that_is_not_there(field):
    with pytest.raises(DataError, match="only 4 rows"):
        CompiledEngine().take(field, torch.tensor([0, 4]))


@pytest.mark.parametrize("row", [-1, 4])
def test_the_gather_refuses_a_row_that_is_not_there(row):
    with pytest.raises(DataError, match="only 4 rows"):
        CompiledEngine(gather_rows=0).take(torch.zeros(4, 3), torch.tensor([0, row]))


def test_ids_outside_the_window_rank_after_every_member():
    bits, ranks, out = np.array([0b101], np.uint64), np.zeros(1, np.uint64), np.empty(4, np.int64)
    bitsets.rank_entries(np.array([12, 9, 2**62, -(2**62)]), 10, bits, ranks, out)
    assert out.tolist() == [1, 2, 2, 2]


@pytest.mark.parametrize("copies", [1, 100])
def test_the_last_mark_takes_the_ids_outside_the_window(copies):
    marks, offsets = np.zeros(6, np.uint8), np.empty(4 * copies, np.int64)
    bitsets.mark_members(np.array([11, 9, 14, -(2**62)] * copies), 10, marks[:4], offsets)
    assert (marks.tolist(), offsets.tolist()) == ([0, 1, 0, 1, 0, 0], [1, 3, 3, 3] * copies)


@pytest.mark.parametrize("density", [0, 0.001, 0.03, 0.5, 0.99, 1])
@pytest.mark.parametrize("empty_words", [0, 20])
def test_listing_members_writes_nothing_past_the_last(density, empty_words):
    flags = np.r_[np.random.default_rng(0).random(64 * 200) < density, np.zeros(64 * empty_words, bool)]
    expected, ids = (np.flatnonzero(flags) + 7).tolist(), np.full(flags.sum() + 100, -1)
    bitsets.list_members(np.packbits(flags, bitorder="little").view("<u8"), 7, ids[: len(expected)])
    assert ids.tolist() == expected + [-1] * 100


@pytest.mark.parametrize("density", [0.3, 0.9, 1])
def test_the_candidate_cells_stay_inside_their_list(density):
    rng, room = np.random.default_rng(0), kept_cells.CANDIDATES
    flags, cells = np.r_[rng.random(2**20 - 1) < density, False], rng.integers(2**20 - 1, size=(2000, 3))
    bits, kept = np.packbits(flags, bitorder="little").view("<u8"), np.empty(32, np.uint64)
    ranks, scratch = np.empty_like(bits), np.full(room + 100, 7, np.uint64)
    bitsets.count_members(bits, ranks)
    count = kept_cells.select_cells(cells.ravel(), 3, 2**20, 0, bits, ranks, bits[:0], scratch[:room], kept)
    found = np.flatnonzero(np.unpackbits(kept.view(np.uint8), bitorder="little")).tolist()
    expected = np.flatnonzero(flags[cells].all(axis=1)).tolist()
    assert (count, found, scratch[room:].tolist()) == (len(expected), expected, [7] * 100)


@pytest.mark.slow
def test_the_benchmark_checks_and_tabulates_every_case(tmp_path):
    options = "--points=400 --stored-points=2000 --blocks=50 --seconds=0 --threads=2 --no-start-up"
    command, environment = (
        [sys.executable, "benchmarks/slicing.py", *options.split()],
        {"TMPDIR": str(tmp_path)},
    )
    output = subprocess.check_output(command, cwd=ROOT, env=os.environ | environment, text=True)
    tables = [part.splitlines()[2:] for part in output.split("\n\n") if part.startswith("| points")]
    times, memory, threads = ([line.split(" | ")[2] for line in table] for table in tables)
    block, whole = ["block of 50 cells"], ["keep a tenth", "keep half", "keep half, by mask"]
    assert (times, memory, threads) == ((block + whole) * 2 + block * 2, block * 2, whole * 2)
    assert not list(tmp_path.rglob("mesh"))

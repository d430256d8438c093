"""How the kernels are loaded and compiled, and that they stay inside their arrays."""

import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
import torch

from mmdata import DataError
from mmdata.mesh import jit, kernels
from mmdata.mesh.compiled_engine import CompiledEngine

ROOT = Path(__file__).parents[2]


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
    options = kernels.select_cells.targetoptions
    assert (options["nogil"], options.get("parallel", False)) == (True, False)
    assert kernels.select_cells.stats.cache_path is not None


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


@pytest.mark.parametrize("row", [-1, 4])
def test_the_gather_refuses_a_row_that_is_not_there(row):
    with pytest.raises(DataError, match="only 4 rows"):
        CompiledEngine(gather_rows=0).take(torch.zeros(4, 3), torch.tensor([0, row]))


def test_ids_outside_the_window_rank_after_every_member():
    bits, ranks, out = np.array([0b101], np.uint64), np.zeros(1, np.uint64), np.empty(4, np.int64)
    kernels.rank_entries(np.array([12, 9, 2**62, -(2**62)]), 10, bits, ranks, out)
    assert out.tolist() == [1, 2, 2, 2]


def test_the_benchmark_checks_and_tabulates_every_case():
    command = [sys.executable, "benchmarks/slicing.py", "--points=400", "--blocks=50", "--seconds=0"]
    table = subprocess.run(command, check=True, cwd=ROOT, capture_output=True, text=True).stdout
    cases = [line.split(" | ")[2] for line in table.splitlines() if line.startswith("| 400")]
    assert cases == ["block of 50 cells", "keep a tenth", "keep half", "keep half, by mask"] * 2

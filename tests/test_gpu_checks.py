"""The checks for a GPU must work with no network, and with none of the tools for development."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
MISSING = ["trl", "pyvista", "vtk", "meshio", "distributed", "torchdata", "sphinx", "bitsandbytes"]


def python(*arguments, cache):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(cache)}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def test_the_gpu_tests_need_no_published_model_and_no_extra_package(tmp_path):
    script = f"""
import sys, pytest
sys.modules.update(dict.fromkeys({MISSING}))

class Listing:
    def pytest_collection_finish(self, session):
        for item in session.items:
            print("needs", "the Hub" if item.get_closest_marker("hub") else "nothing")

sys.exit(pytest.main(["-m", "gpu", "--collect-only", "-qq"], [Listing()]))
"""
    lines = python("-c", script, cache=tmp_path).splitlines()
    assert {line for line in lines if line.startswith("needs")} == {"needs nothing"}


def test_the_gpu_benchmark_runs_tiny_on_a_cpu(tmp_path):
    lines = python("benchmarks/gpu.py", "--tiny", cache=tmp_path).splitlines()
    names = {line.split("|")[1].strip() for line in lines if line.startswith("| ")}
    assert names >= {"TRL", "mmdata, cached features", "mmdata, stored pixels", "keep half"}

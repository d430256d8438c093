"""Time `read_mesh` beside trimesh on files of 1M triangles, with the outputs checked equal.

Run: OMP_NUM_THREADS=1 python benchmarks/mesh_files.py
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import torch
import trimesh

from mmdata import read_mesh

# Name: trimesh's file type, and its keywords for writing.
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "binary.ply": ("ply", {"encoding": "binary"}),
    "text.ply": ("ply", {"encoding": "ascii"}),
    "text.obj": ("obj", {}),
    "binary.stl": ("stl", {}),
    "text.stl": ("stl_ascii", {}),
}


def make_surface(n_triangles: int) -> trimesh.Trimesh:
    side = round((n_triangles / 2) ** 0.5) + 1
    x, y = np.meshgrid(*[np.linspace(0, 1, side)] * 2)
    points = np.column_stack([x.ravel(), y.ravel(), np.sin(9 * x * y).ravel()]).astype(np.float32)
    first = np.arange(side * side).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    faces = (first + np.array([0, 1, side + 1, 0, side + 1, side])).reshape(-1, 3)
    return trimesh.Trimesh(points, faces, process=False)


def best_times(readers: list[Callable[[], Any]], seconds: float) -> tuple[list[float], list[Any]]:
    """The least CPU time of each reader, over turns that they take for about `seconds`, and its result."""
    times, results = [np.inf] * len(readers), [None] * len(readers)
    end = time.process_time() + seconds
    while np.inf in times or time.process_time() < end:
        for index, reader in enumerate(readers):
            results[index] = None
            start = time.process_time()
            results[index] = reader()
            times[index] = min(times[index], time.process_time() - start)
    return times, results


def check_equal(ours: Any, theirs: trimesh.Trimesh, is_welded: bool) -> None:
    points, cells = ours.points.numpy(), ours.cells.numpy()
    assert len(points) == len(theirs.vertices)
    np.testing.assert_allclose(points[cells], theirs.triangles, rtol=0, atol=1e-7)
    # Each library numbers welded points in an order of its own.
    assert is_welded or np.array_equal(cells, theirs.faces)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--triangles", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=8, help="how long to repeat each case")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    torch.set_num_threads(1)
    pyarrow.set_cpu_count(1)
    surface = make_surface(options.triangles)
    print(f"{len(surface.faces):,} triangles. trimesh {trimesh.__version__} welds only STL.\n")
    print("| file | MB | mmdata, ms | trimesh, ms | ratio |\n|---|--:|--:|--:|--:|")
    for name in options.cases:
        file_type, keywords = CASES[name]
        with tempfile.TemporaryDirectory() as folder:
            path, is_welded = Path(folder, name), name.endswith(".stl")
            surface.export(path, file_type, **keywords)
            readers = [partial(read_mesh, path), partial(trimesh.load, path, process=is_welded)]
            (ours, theirs), meshes = best_times(readers, options.seconds)
            check_equal(*meshes, is_welded)
            figures = f"{path.stat().st_size / 1e6:.0f} | {ours * 1e3:,.0f} | {theirs * 1e3:,.0f}"
            print(f"| {name} | {figures} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()

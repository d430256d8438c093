"""Time the skin of a volume mesh, and the reading of outlines, beside PyVista on one thread.

    OMP_NUM_THREADS=1 python benchmarks/surfaces.py [FILE.vtp ...]

Skin: a cube of 3.8M tetrahedra, in the order of its grid and shuffled. The time is the least CPU time of
several turns. The memory is the most that a turn adds to the process, which needs Linux. Both libraries must
find the same triangles. PyVista runs "geometry", the faster of its two algorithms.

Outlines: the files that are given, and generated ones of 1,000 jagged coasts as polylines and as concave
polygons. PyVista reads and triangulates. The first read includes starting our reader's process, or importing
PyVista, in a new process that has imported torch and `read_mesh`. A later read is the least wall time of
three. The lengths or areas must be equal.
"""

import argparse
import ctypes
import gc
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise, permutations
from pathlib import Path
from typing import Any

import numpy as np
import pyvista
import torch
from mesh_files import best_times

from mmdata import Mesh, read_mesh
from mmdata.mesh.mesh import tensors_of
from mmdata.mesh.spatial.skin import skin
from mmdata.transforms import RenderViews, SamplePoints

FIRST_READ = """
import sys, time
from mmdata import read_mesh
start = time.perf_counter()
{}
print(time.perf_counter() - start)
"""
OURS = "read_mesh(sys.argv[1])"
THEIRS = "import pyvista; pyvista.read(sys.argv[1]).triangulate(pass_lines=True)"


def make_cube(side: int, shuffled: bool) -> Mesh:
    """Six tetrahedra around the diagonal of each of `side ** 3` boxes."""
    ids = np.arange((side + 1) ** 3).reshape((side + 1,) * 3)
    points = np.indices(ids.shape, np.float32).reshape(3, -1).T.copy()
    paths = [np.cumsum((0, *steps)) for steps in permutations((1, side + 1, (side + 1) ** 2))]
    cells = (ids[:-1, :-1, :-1].reshape(-1, 1, 1) + np.array(paths)).reshape(-1, 4)
    if shuffled:
        rng = np.random.default_rng(0)
        order = rng.permutation(len(points))
        points, cells = points[order], order.argsort()[cells[rng.permutation(len(cells))]]
    return Mesh(points, cells)


def added_megabytes(run: Callable[[], Any]) -> float:
    def status(name: str) -> int:
        return int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    # Freed memory that the process still holds would be used unseen.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    run()
    return (status("VmHWM") - before) * 1024 / 1e6


def time_skin(side: int, shuffled: bool, seconds: float) -> None:
    mesh = make_cube(side, shuffled)
    runs = {
        "PyVista's `extract_surface`": partial(mesh.to_pyvista().extract_surface, algorithm="geometry"),
        "finding the skin": lambda: Mesh(*skin(tensors_of(mesh))),
        "`SamplePoints(8192, surface=True)`": partial(SamplePoints(8192, surface=True), mesh),
        "`RenderViews(1)`": partial(RenderViews(1), mesh),
    }
    for run in runs.values():
        run()
    times, (theirs, ours, *_) = best_times(list(runs.values()), seconds)
    # Each triangle of the grid has a centre of its own.
    centres = [ours.points[ours.cells].sum(1).numpy(), theirs.points[theirs.regular_faces].sum(1)]
    assert np.array_equal(*(each[np.lexsort(each.T)] for each in centres))
    for (name, run), taken in zip(runs.items(), times, strict=True):
        figures = f"{taken:.2f} | {times[0] / taken:.1f} | {added_megabytes(run):,.0f}"
        print(f"| {mesh.n_cells:,}{', shuffled' * shuffled} | {name} | {figures} |", flush=True)


def write_coasts(file: Path, kind: str, has_names: bool) -> Path:
    """Most coasts are short and a few have thousands of corners, as on a map of the world."""
    rng = np.random.default_rng(0)
    sizes = np.minimum(8 + np.exp(rng.normal(3, 1.8, 1000)).astype(int), 6000)
    rings = []
    for number, size in enumerate(sizes):
        angles = np.linspace(0, 2 * np.pi, size, endpoint=False)
        walk = rng.normal(size=size).cumsum()
        radii = np.exp((walk - np.linspace(0, walk[-1], size)) / size**0.5)
        rings.append(np.column_stack([number + radii * np.cos(angles), radii * np.sin(angles), 0 * angles]))
    cells = np.concatenate([[b - a, *range(a, b)] for a, b in pairwise([0, *sizes.cumsum()])])
    coasts = pyvista.PolyData(np.concatenate(rings), **{kind: cells})
    if has_names:
        coasts.cell_data["name"] = [f"island {number}" for number in range(len(sizes))]
    coasts.save(file)
    return file


def wall_time(run: Callable[[], Any]) -> float:
    gc.collect()
    start = time.perf_counter()
    kept = run()  # noqa: F841 (freeing it is no part of the read)
    return time.perf_counter() - start


def time_reads(name: str, file: Path) -> None:
    runs = [partial(read_mesh, file), lambda: pyvista.read(file).triangulate(pass_lines=True)]
    ours, theirs = (run() for run in runs)
    measure = "Length" if ours.cells.shape[1] == 2 else "Area"
    bare = Mesh(ours.points, ours.cells).to_pyvista()
    np.testing.assert_allclose(
        *(each.compute_cell_sizes()[measure].sum() for each in (bare, theirs)), rtol=1e-3
    )
    n_cells = ours.n_cells
    del ours
    later = [min(wall_time(run) for _ in range(3)) for run in runs]
    first = [
        float(subprocess.check_output([sys.executable, "-c", FIRST_READ.format(code), file]))
        for code in (OURS, THEIRS)
    ]
    figures = " | ".join(f"{a:.3f} | {b:.3f} | {a / b:.2f}" for a, b in (first, later))
    print(f"| {name} | {n_cells:,} | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", type=Path, nargs="*")
    parser.add_argument("--only", choices=["skin", "outlines"])
    parser.add_argument("--side", type=int, default=86, help="the cube's boxes each way")
    parser.add_argument("--seconds", type=float, default=8, help="how long to repeat each cube")
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.only != "outlines":
        print("| tetrahedra | work | s | speed-up | added MB |\n|---|---|--:|--:|--:|")
        for shuffled in (False, True):
            time_skin(options.side, shuffled, options.seconds)
    if options.only != "skin":
        print("\n| file | cells | first read, s | PyVista, s | ratio | later read, s | PyVista, s | ratio |")
        print("|---|--:|--:|--:|--:|--:|--:|--:|")
        for file in options.files:
            time_reads(file.name, file)
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "coasts.vtp")
            time_reads("polylines", write_coasts(file, "lines", has_names=False))
            time_reads("polylines with a text field", write_coasts(file, "lines", has_names=True))
            time_reads("concave polygons", write_coasts(file, "faces", has_names=False))


if __name__ == "__main__":
    main()

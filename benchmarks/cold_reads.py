"""Count the bytes that come from disk for a block or a crop of a saved mesh, before and after `reorder()`.

    python benchmarks/cold_reads.py --points 20000000

Prints a Markdown table. The mesh is a wavy sheet with twice as many triangles as points, and a scalar and a
vector field; its points and cells are numbered at random. Before each read, the mesh's own files are dropped
from the page cache. The count is the kernel's, so it includes read-ahead. It needs Linux, and a `--folder`
on a real disk with 200 bytes free for each point.
"""

import argparse
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from mmdata import Mesh

# A case takes a mesh and a place in it, from 0 to 1.
Case = Callable[[Mesh, float], Mesh]

MIB = 1 << 20


class Cost(NamedTuple):
    n_bytes: float
    seconds: float


def scattered_sheet(n_points: int, rng: np.random.Generator) -> Mesh:
    side = math.isqrt(n_points)
    places = rng.permutation(side * side)
    x, y = (np.float32(axis / side) for axis in np.divmod(places, side))
    points = np.stack([x, y, 0.05 * np.sin(9 * x) * np.cos(7 * y)], axis=1)
    ids = np.empty((side, side), np.int64)
    ids.ravel()[places] = np.arange(side * side)
    a, b, c, d = ids[:-1, :-1], ids[:-1, 1:], ids[1:, :-1], ids[1:, 1:]
    cells = np.stack([a, b, c, b, d, c], axis=2).reshape(-1, 3)
    cells = cells.take(rng.permutation(len(cells)), axis=0)
    return Mesh(points, cells, {"pressure": x * y, "velocity": points * 2})


def take_block(n_cells: int, mesh: Mesh, place: float) -> Mesh:
    start = int(place * (mesh.n_cells - n_cells))
    return mesh.slice_cells(slice(start, start + n_cells)).compact()


def take_box(n_cells: int, mesh: Mesh, place: float) -> Mesh:
    side = math.sqrt(n_cells / mesh.n_cells)
    start = place * (1 - side)
    return mesh.crop([start, start, -1], [start + side, start + side, 1])


def evict(folder: Path) -> None:
    """Pages leave the cache only if they are on disk and unmapped, as they are after `save`."""
    for file in folder.rglob("*"):
        if file.is_file():
            with file.open("rb") as stream:
                os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def bytes_read() -> int:
    counters = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counters["read_bytes"])


def cold_cost(folder: Path, case: Case, place: float, expected: Mesh) -> Cost:
    evict(folder)
    before, start = bytes_read(), time.perf_counter()
    result = case(Mesh.load(folder), place)
    cost = Cost(bytes_read() - before, time.perf_counter() - start)
    if result != expected:
        sys.exit(f"The read from {folder} differs from the same operation in memory")
    if not cost.n_bytes:
        sys.exit(f"Nothing was read from disk for {folder}: give a --folder that is not in memory")
    return cost


def median_cost(mesh: Mesh, folder: Path, case: Case, places: list[float]) -> Cost:
    # The reference runs first and has no BVH, so it also loads the kernels and checks the BVH's result.
    plain = Mesh(mesh.points, mesh.cells, mesh.point_data)
    costs = [cold_cost(folder, case, place, case(plain, place)) for place in places]
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def measure(mesh: Mesh, folder: Path, cases: dict[str, Case], places: list[float]) -> list[Cost]:
    mesh.save(folder)
    return [median_cost(mesh, folder, case, places) for case in cases.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--points", type=int, default=20_000_000)
    parser.add_argument("--cells", type=int, default=10_000, help="in a block, and roughly in a crop")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--folder", type=Path, default=Path(), help="where to put the temporary meshes")
    options = parser.parse_args()
    torch.set_num_threads(1)

    rng = np.random.default_rng(0)
    mesh, places = scattered_sheet(options.points, rng), rng.random(options.repeats).tolist()
    cases = {
        f"block of {options.cells:,} cells": partial(take_block, options.cells),
        f"crop to about {options.cells:,} cells": partial(take_box, options.cells),
    }
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        scattered = measure(mesh, Path(folder, "scattered"), cases, places)
        start = time.perf_counter()
        mesh = mesh.reorder()
        reordered_at = time.perf_counter()
        mesh.bvh()
        reorder_seconds, bvh_seconds = reordered_at - start, time.perf_counter() - reordered_at
        reordered = measure(mesh, Path(folder, "reordered"), cases, places)

    print(f"{mesh.n_points:,} points, {mesh.n_cells:,} cells; medians of {options.repeats} cold reads.")
    print(f"`reorder()` took {reorder_seconds:.1f} s and `bvh()` {bvh_seconds:.1f} s.\n")
    print("| case | scattered | reordered, with a BVH | fewer bytes |\n|---|---|---|---|")
    for name, before, after in zip(cases, scattered, reordered, strict=True):
        shown = [f"{cost.n_bytes / MIB:,.1f} MiB, {cost.seconds * 1000:,.0f} ms" for cost in (before, after)]
        print(f"| {name} | {' | '.join(shown)} | {before.n_bytes / after.n_bytes:,.0f}x |")


if __name__ == "__main__":
    main()

"""Time mesh slicing on one thread: the compiled path against the better of the torch path's two algorithms.

    python benchmarks/slicing.py --points 1000 1000000 10000000

Prints a Markdown table. Each mesh has twice as many triangles as points, and a scalar and a vector field.
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

from mmdata import Mesh
from mmdata.mesh import slicing
from mmdata.mesh.compiled_engine import CompiledEngine
from mmdata.mesh.engine import Engine
from mmdata.mesh.torch_engine import TorchEngine

# A case takes an engine and the number of the repeat.
Case = Callable[[Engine, int], Mesh]

TORCH_ENGINES = {"table": TorchEngine(sparse_ratio=math.inf), "search": TorchEngine(sparse_ratio=0)}


def grid_cells(n_points: int) -> np.ndarray:
    side = math.isqrt(n_points)
    corners = np.arange(side * side).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    return np.reshape(corners + np.array([0, 1, side, 1, side + 1, side]), (-1, 3))


def make_mesh(n_points: int, connectivity: str, rng: np.random.Generator) -> Mesh:
    cells = grid_cells(n_points) if connectivity == "grid" else rng.integers(n_points, size=(2 * n_points, 3))
    fields = {"pressure": rng.random(n_points, np.float32), "velocity": rng.random((n_points, 3), np.float32)}
    return Mesh(rng.random((n_points, 3), np.float32), cells, fields)


def take_block(mesh: Mesh, size: int, engine: Engine, repeat: int) -> Mesh:
    # Each repeat takes another block, as a loader does, so that its rows are not already in the cache.
    start = repeat * 7 * size % (mesh.n_cells - size)
    return slicing.compact(slicing.slice_cells(mesh, slice(start, start + size), engine), engine)


def take_points(mesh: Mesh, selection: torch.Tensor, engine: Engine, repeat: int) -> Mesh:
    return slicing.slice_points(mesh, selection, engine)


def cases(
    mesh: Mesh, connectivity: str, blocks: list[int], rng: np.random.Generator
) -> Iterator[tuple[str, Case]]:
    for size in blocks:
        if size < mesh.n_cells:
            yield f"block of {size:,} cells", partial(take_block, mesh, size)
    n_points = mesh.n_points
    # A run of a grid's points is a region, which keeps its cells; scattered points keep few.
    order = torch.from_numpy(np.arange(n_points) if connectivity == "grid" else rng.permutation(n_points))
    for name, count in {"1,000": 1000, "a tenth": n_points // 10, "half": n_points // 2}.items():
        if count < n_points:
            yield f"keep {name}", partial(take_points, mesh, order[:count])
    mask = torch.zeros(n_points, dtype=torch.bool).index_fill_(0, order[: n_points // 2], True)
    yield "keep half, by mask", partial(take_points, mesh, mask)


def seconds(case: Case, engine: Engine, repeat: int) -> float:
    start = time.perf_counter()
    case(engine, repeat)
    return time.perf_counter() - start


def median_seconds(case: Case, engine: Engine, min_repeats: int, min_seconds: float) -> float:
    times: list[float] = []
    while len(times) < min_repeats or sum(times) < min_seconds:
        times.append(seconds(case, engine, len(times) + 1))
    return statistics.median(times)


def compare(case: Case, min_repeats: int, min_seconds: float) -> tuple[float, float, str]:
    """The seconds of the compiled path, and the seconds and name of the better torch algorithm."""
    expected = case(CompiledEngine(), 0)
    if any(case(engine, 0) != expected for engine in TORCH_ENGINES.values()):
        raise SystemExit("the compiled path and the torch path disagree")
    del expected
    best = min(
        (median_seconds(case, engine, min_repeats, min_seconds), name)
        for name, engine in TORCH_ENGINES.items()
    )
    return median_seconds(case, CompiledEngine(), min_repeats, min_seconds), *best


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--points", type=int, nargs="+", default=[1000, 1_000_000], help="mesh sizes")
    parser.add_argument("--blocks", type=int, nargs="*", default=[10_000, 100_000], help="cells in a block")
    parser.add_argument("--connectivity", nargs="+", choices=["random", "grid"], default=["random", "grid"])
    parser.add_argument("--repeats", type=int, default=5, help="the fewest timed runs behind each median")
    parser.add_argument("--seconds", type=float, default=0.2, help="the least time behind each median")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    print("| points | connectivity | case | compiled, ms | torch, ms | torch algorithm | ratio |")
    print("|---:|---|---|---:|---:|---|---:|")
    ratios = []
    for n_points in arguments.points:
        for connectivity in arguments.connectivity:
            mesh = make_mesh(n_points, connectivity, rng)
            for name, case in cases(mesh, connectivity, arguments.blocks, rng):
                compiled, plain, algorithm = compare(case, arguments.repeats, arguments.seconds)
                ratios.append(plain / compiled)
                figures = f"{compiled * 1e3:,.3f} | {plain * 1e3:,.3f} | {algorithm} | {ratios[-1]:.1f}"
                print(f"| {n_points:,} | {connectivity} | {name} | {figures} |", flush=True)
    print(
        f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.1f}. Lowest: {min(ratios):.1f}."
    )


if __name__ == "__main__":
    main()

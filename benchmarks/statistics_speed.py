"""Time `field_stats` and `reduce_parts` on one thread against concatenating first, and measure peak memory.

    python benchmarks/statistics_speed.py

Prints two Markdown tables. Each mesh has points, a scalar field and a vector field, all float32. The
baseline of `field_stats` is the faster of torch and NumPy, in float64 like it, and neither looks for NaNs.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import torch

from mmdata import Mesh, field_stats, reduce_parts

FIGURES = ("sum", "min", "max", "mean", "std")


def make_meshes(total_points: int, n_points: int) -> Iterator[Mesh]:
    rng = np.random.default_rng(0)
    for _ in range(total_points // n_points):
        pressure, velocity = 1e5 + rng.random(n_points, np.float32), rng.random((n_points, 3), np.float32)
        yield Mesh(rng.random((n_points, 3), np.float32), None, {"pressure": pressure, "velocity": velocity})


def columns(meshes: Iterable[Mesh]) -> Iterable[tuple[torch.Tensor, ...]]:
    return zip(*((m.points, m.point_data["pressure"], m.point_data["velocity"]) for m in meshes), strict=True)


def by_parts(meshes: Iterable[Mesh]) -> list:
    return [[getattr(stats, name) for name in FIGURES] for stats in field_stats(meshes).values()]


def joined_in_torch(meshes: Iterable[Mesh]) -> list:
    def figures(parts: tuple[torch.Tensor, ...]) -> list:
        # Each component in one piece, which reduces several times faster than a column does.
        values = torch.cat(parts).movedim(0, -1).to(torch.float64, memory_format=torch.contiguous_format)
        total = values.sum(-1)
        return [
            total,
            values.amin(-1),
            values.amax(-1),
            total / values.shape[-1],
            values.std(-1, correction=0),
        ]

    return list(map(figures, columns(meshes)))


def joined_in_numpy(meshes: Iterable[Mesh]) -> list:
    def figures(parts: tuple[torch.Tensor, ...]) -> list:
        values = np.ascontiguousarray(torch.cat(parts).numpy().T, np.float64)
        total = values.sum(-1, keepdims=True)
        mean = total / values.shape[-1]
        results = [total[..., 0], values.min(-1), values.max(-1), mean[..., 0], values.std(-1, mean=mean)]
        return list(map(torch.as_tensor, results))

    return list(map(figures, columns(meshes)))


def reduce_joined(parts: Iterable[torch.Tensor], op: str) -> torch.Tensor:
    return {"sum": torch.sum, "max": torch.amax}[op](torch.cat(parts), 0)


def seconds(run: Callable[[], object], repeats: int) -> float:
    def once() -> float:
        start = time.process_time()
        run()
        return time.process_time() - start

    return statistics.median(once() for _ in range(repeats))


def compare(label: str, ours: Callable, baselines: list[Callable], rtol: float, repeats: int) -> None:
    result = ours()
    for baseline in baselines:
        torch.testing.assert_close(result, baseline(), rtol=rtol, atol=0)
    mine, theirs = seconds(ours, repeats), min(seconds(baseline, repeats) for baseline in baselines)
    print(f"| {label} | {mine * 1e3:,.1f} | {theirs * 1e3:,.1f} | {theirs / mine:.1f} |", flush=True)


def print_times(total_points: int, sizes: list[int], repeats: int) -> None:
    print("| parts | points in each | case | by parts, ms | concatenated, ms | ratio |")
    print("|---:|---:|---|---:|---:|---:|")
    for n_points in sizes:
        meshes = list(make_meshes(total_points, n_points))
        label = f"{len(meshes):,} | {n_points:,}"
        baselines = [partial(joined_in_torch, meshes), partial(joined_in_numpy, meshes)]
        compare(f"{label} | field_stats", partial(by_parts, meshes), baselines, 1e-7, repeats)
        _, *fields = columns(meshes)
        for kind, parts in zip(("scalars", "vectors"), fields, strict=True):
            for op in ("sum", "max"):
                ours, joined = partial(reduce_parts, parts, op), partial(reduce_joined, parts, op)
                compare(f"{label} | reduce_parts, {op} of {kind}", ours, [joined], 1e-5, repeats)


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def added_mib(method: Callable, total_points: int, n_points: int) -> float:
    method(make_meshes(10, 10))
    before = peak_mib()
    method(make_meshes(total_points, n_points))
    return peak_mib() - before


def measure_memory(total_points: int) -> list[str]:
    """Each figure is from a process of its own, over meshes that are made as they are asked for."""
    lines = [
        "| points in all | field_stats, added peak MiB | concatenated, added peak MiB |",
        "|---:|---:|---:|",
    ]
    for total in (total_points // 16, total_points // 4, total_points):
        peaks = []
        for method in (by_parts, joined_in_torch):
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                peaks.append(pool.submit(added_mib, method, total, total_points // 160).result())
        lines.append(f"| {total:,} | {peaks[0]:,.0f} | {peaks[1]:,.0f} |")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--total", type=int, default=16_000_000, help="points in all meshes together")
    parser.add_argument(
        "--points", type=int, nargs="+", default=[2000, 100_000, 4_000_000], help="mesh sizes"
    )
    parser.add_argument("--repeats", type=int, default=3, help="timed runs behind each median")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    by_parts(make_meshes(10, 10))
    # First, while this process has no freed memory for its children to reuse.
    memory = measure_memory(arguments.total)
    print_times(arguments.total, arguments.points, arguments.repeats)
    print("", *memory, sep="\n")


if __name__ == "__main__":
    main()

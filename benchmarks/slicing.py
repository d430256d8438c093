"""Time mesh slicing on one thread, beside PhysicsNeMo and the floor, with outputs checked equal.

    python benchmarks/slicing.py --points 1000 1000000 10000000 --stored-points 100000000

Prints Markdown: the times, then memory, threads and start-up. PhysicsNeMo is left out unless
`nvidia-physicsnemo` is installed. Each mesh has about twice as many int64 triangles as points, and a scalar
and a vector field on its points. A stored mesh takes 76 bytes a point of the temporary folder, and is timed
with its pages already in memory.

Both libraries work on the same tensors. PhysicsNeMo takes a block as its own reader does, by `slice_cells`,
`unique` and `slice_points`, but is given a slice, which spares it a copy. The floor knows the answer: it
scans the cells once and gathers the kept rows, renumbering nothing.
"""

import argparse
import importlib.metadata
import importlib.util
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

# NumPy, which makes our results, asks for huge pages. Let torch do so too, or page faults would flatter us.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

import numpy as np
import torch

from mmdata import Mesh
from mmdata.mesh.mesh import tensors_of
from mmdata.mesh.slicing import operations
from mmdata.mesh.slicing.compiled_engine import CompiledEngine
from mmdata.mesh.slicing.engine import Engine
from mmdata.mesh.slicing.torch_engine import TorchEngine

# Makes one call ready, outside the timing.
Prepare = Callable[[], Callable[[], Any]]

COMPILED = CompiledEngine()
SMALL_MESH = 1000
# A contender that has taken this many seconds gets no further run.
PATIENCE = 3
FIRST_SLICES = """
import time, numpy as np, torch
from mmdata import Mesh
mesh = Mesh(torch.zeros(5000, 3), np.random.default_rng(0).integers(5000, size=(10_000, 3)))
start = time.perf_counter()
mesh.slice_points(torch.randperm(4000))
mesh.slice_cells(slice(1000)).compact()
print(time.perf_counter() - start)
"""


class Block:
    """Each call takes another block, as a loader does, so that its rows are not already in the cache."""

    def __init__(self, mesh: Mesh, size: int) -> None:
        self.mesh, self.size, self.name = mesh, size, f"block of {size:,} cells"
        self._turns = count()

    def next_selection(self) -> slice:
        start = next(self._turns) * 7 * self.size % (self.mesh.n_cells - self.size)
        return slice(start, start + self.size)

    def ours(self, engine: Engine | None, block: slice) -> Mesh:
        if engine is None:
            return self.mesh.slice_cells(block).compact()
        kept = operations.slice_cells(tensors_of(self.mesh), block, engine)
        return Mesh._from_tensors(operations.compact(kept, engine))

    def theirs(self, peer: Any, block: slice) -> Any:
        sliced = peer.slice_cells(block)
        return sliced.slice_points(torch.unique(sliced.cells))

    def floor(self, block: slice) -> Callable[[], Any]:
        cells = self.mesh.cells[block]
        point_ids = COMPILED.keep_used_points(cells, self.mesh.n_points)[0]
        # The copy is both the scan and the gather of the cells.
        return lambda: (cells.numpy().copy(), gather_points(self.mesh, point_ids))


@dataclass
class Keep:
    mesh: Mesh
    name: str
    selection: torch.Tensor

    def next_selection(self) -> torch.Tensor:
        return self.selection

    def ours(self, engine: Engine | None, selection: torch.Tensor) -> Mesh:
        if engine is None:
            return self.mesh.slice_points(selection)
        return Mesh._from_tensors(operations.slice_points(tensors_of(self.mesh), selection, engine))

    def theirs(self, peer: Any, selection: torch.Tensor) -> Any:
        return peer.slice_points(selection)

    def floor(self, selection: torch.Tensor) -> Callable[[], Any]:
        cells = self.mesh.cells
        point_ids, cell_ids, _ = COMPILED.keep_points(cells, self.mesh.n_points, selection, list_cells=True)
        return lambda: (
            cells.numpy().max(),
            COMPILED.take(cells, cell_ids),
            gather_points(self.mesh, point_ids),
        )


Case = Block | Keep


def gather_points(mesh: Mesh, ids: torch.Tensor) -> list[torch.Tensor]:
    return [COMPILED.take(tensor, ids) for tensor in (mesh.points, *mesh.point_data.values())]


def tensors(mesh: Any) -> list[torch.Tensor]:
    return [mesh.points, mesh.cells, mesh.point_data["pressure"], mesh.point_data["velocity"]]


def grid_cells(n_points: int) -> np.ndarray:
    side = math.isqrt(n_points)
    corners = np.arange(side * side).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    return np.reshape(corners + np.array([0, 1, side, 1, side + 1, side]), (-1, 3))


def make_mesh(n_points: int, connectivity: str, rng: np.random.Generator) -> Mesh:
    cells = grid_cells(n_points) if connectivity == "grid" else rng.integers(n_points, size=(2 * n_points, 3))
    fields = {"pressure": rng.random(n_points, np.float32), "velocity": rng.random((n_points, 3), np.float32)}
    return Mesh(rng.random((n_points, 3), np.float32), cells, fields)


def open_warm(path: str) -> Mesh:
    """The stored mesh with every page mapped, so that whoever goes first does not pay for the others."""
    mesh = Mesh.load(path)
    for tensor in tensors(mesh):
        tensor.numpy().ravel()[::512].max()
    return mesh


def blocks(mesh: Mesh, sizes: list[int]) -> list[Case]:
    fitting = [size for size in sizes if size < mesh.n_cells] or [mesh.n_points // 10]
    return [Block(mesh, size) for size in fitting]


def whole_mesh_slices(mesh: Mesh, connectivity: str, rng: np.random.Generator) -> Iterator[Case]:
    n_points = mesh.n_points
    # A run of a grid's points is a region, which keeps its cells; scattered points keep few.
    order = torch.from_numpy(np.arange(n_points) if connectivity == "grid" else rng.permutation(n_points))
    for name, size in {"1,000": 1000, "a tenth": n_points // 10, "half": n_points // 2}.items():
        if size < n_points:
            yield Keep(mesh, f"keep {name}", order[:size])
    mask = torch.zeros(n_points, dtype=torch.bool).index_fill_(0, order[: n_points // 2], True)
    yield Keep(mesh, "keep half, by mask", mask)


def check_equal(case: Case, contenders: dict[str, Callable[[Any], Any]]) -> None:
    selection = case.next_selection()
    expected = tensors(case.ours(None, selection))
    for name, contender in contenders.items():
        for found, wanted in zip(tensors(contender(selection)), expected, strict=True):
            if found.dtype != wanted.dtype or not torch.equal(found, wanted):
                raise SystemExit(f"{case.name}: {name} gives another result")


def bytes_used(case: Case) -> tuple[int, int]:
    """The most bytes in use at once, and those of the result and its ids. NumPy makes and reports them."""
    selection = case.next_selection()
    tracemalloc.start()
    result = case.ours(None, selection)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # Only a mask makes the slice list the ids that it keeps.
    ids = 8 * result.n_points if isinstance(case, Keep) and case.selection.dtype == torch.bool else 0
    return peak, ids + sum(tensor.nbytes for tensor in tensors(result))


def row(*values: object) -> str:
    return "| " + " | ".join(map(str, values)) + " |"


def heading(*figures: str) -> str:
    return row("points", "connectivity", "case", *figures) + "\n|---:|---|---|" + "---:|" * len(figures)


class Run:
    """Prints each row of times as it is measured, and keeps the other tables for the end."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.peer_class = load_peer()
        self.ratios: dict[str, list[float]] = {"large": [], "small": []}
        self.floor_ratios: dict[str, list[float]] = {"large": [], "small": []}
        self.memory_rows: list[str] = []
        self.thread_rows: list[str] = []
        peer = ["PhysicsNeMo"] if self.peer_class else []
        times = [f"{name}, ms" for name in ("compiled", "torch", *peer, "floor")]
        print(heading(*times, *(f"{name} / compiled" for name in ("torch", *peer)), "compiled / floor"))

    def median_seconds(self, prepare: Prepare) -> float:
        times: list[float] = []
        began = time.perf_counter()
        while not times or not self.has_enough(len(times), time.perf_counter() - began):
            call = prepare()
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return statistics.median(times)

    def has_enough(self, n_runs: int, spent: float) -> bool:
        return spent >= self.arguments.seconds and (n_runs >= self.arguments.repeats or spent > PATIENCE)

    def seconds(self, case: Case, contender: Callable[[Any], Any]) -> float:
        return self.median_seconds(lambda: partial(contender, case.next_selection()))

    def measure(self, case: Case, size: str, connectivity: str) -> None:
        label = (size, connectivity, case.name)
        self.compare(case, label)
        peak, kept = bytes_used(case)
        beyond = f"{(peak - kept) / case.mesh.n_points:.2f}" if isinstance(case, Keep) else ""
        if case.mesh.n_points > SMALL_MESH:
            self.memory_rows.append(row(*label, f"{peak / 2**20:,.2f}", beyond))
        if isinstance(case, Keep) and case.mesh.n_points == max(self.arguments.points):
            self.compare_threads(case, label)

    def compare(self, case: Case, label: tuple[str, ...]) -> None:
        mesh, others = case.mesh, {"the torch path": partial(case.ours, TorchEngine())}
        if self.peer_class:
            peer = self.peer_class(points=mesh.points, cells=mesh.cells, point_data=mesh.point_data.copy())
            others["PhysicsNeMo"] = partial(case.theirs, peer)
        check_equal(case, others)
        compiled = self.seconds(case, partial(case.ours, None))
        slower = [self.seconds(case, contender) for contender in others.values()]
        floor = self.median_seconds(lambda: case.floor(case.next_selection()))
        ratios = [seconds / compiled for seconds in slower]
        group = "large" if mesh.n_points > SMALL_MESH else "small"
        self.ratios[group].append(ratios[-1])
        self.floor_ratios[group].append(compiled / floor)
        times = (f"{seconds * 1e3:,.3f}" for seconds in (compiled, *slower, floor))
        print(row(*label, *times, *(f"{ratio:.1f}" for ratio in (*ratios, compiled / floor))), flush=True)

    def compare_threads(self, case: Case, label: tuple[str, ...]) -> None:
        compiled, expected = partial(case.ours, None), case.ours(None, case.next_selection())
        one = self.seconds(case, compiled)
        torch.set_num_threads(self.arguments.threads)
        many, found = self.seconds(case, compiled), compiled(case.next_selection())
        torch.set_num_threads(1)
        if found != expected:
            raise SystemExit(f"{case.name}: threads give another result")
        self.thread_rows.append(row(*label, f"{one * 1e3:,.3f}", f"{many * 1e3:,.3f}", f"{one / many:.1f}"))

    def finish(self) -> None:
        other = "PhysicsNeMo" if self.peer_class else "the torch path"
        for name, where in {"large": "over", "small": "up to"}.items():
            if ratios := self.ratios[name]:
                floors, mean = self.floor_ratios[name], statistics.geometric_mean
                print(
                    f"\nOn meshes of {where} {SMALL_MESH:,} points, as geometric means: {mean(ratios):.1f} "
                    f"times as fast as {other} (lowest {min(ratios):.1f}), and {mean(floors):.2f} times the "
                    f"floor's time (highest {max(floors):.1f})."
                )
        memory = heading("peak, MiB", "bytes a point beyond the result and its ids")
        threads = heading("1 thread, ms", f"{self.arguments.threads} threads, ms", "ratio")
        for title, rows in {memory: self.memory_rows, threads: self.thread_rows}.items():
            if rows:
                print("", title, *rows, sep="\n")


def load_peer() -> Any:
    if importlib.util.find_spec("physicsnemo") is None:
        print("PhysicsNeMo is left out, because nvidia-physicsnemo is not installed.\n")
        return None
    print(f"PhysicsNeMo {importlib.metadata.version('nvidia-physicsnemo')}, torch {torch.__version__}.\n")
    return importlib.import_module("physicsnemo.mesh").Mesh


def report_start_up() -> None:
    with tempfile.TemporaryDirectory() as cache:
        command, environment = [sys.executable, "-c", FIRST_SLICES], os.environ | {"NUMBA_CACHE_DIR": cache}
        compiling, *loading = (float(subprocess.check_output(command, env=environment)) for _ in range(4))
    print(
        f"\nThe first slices of a new process, with the import of numba: {statistics.median(loading):.2f} s "
        f"from the kernel cache, and {compiling:.1f} s without one."
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--points", type=int, nargs="*", default=[1000, 1_000_000], help="sizes of meshes in memory")
    add("--stored-points", type=int, nargs="*", default=[], help="sizes of memmap meshes, for blocks only")
    add("--blocks", type=int, nargs="+", default=[10_000, 100_000], help="cells in a block")
    add("--connectivity", nargs="+", choices=["random", "grid"], default=["random", "grid"])
    add("--threads", type=int, default=os.cpu_count(), help="to compare with one, on the largest in memory")
    add("--repeats", type=int, default=3, help="timed runs behind each median, fewer if they take seconds")
    add("--seconds", type=float, default=0.4, help="the least time behind each median")
    add("--start-up", action=argparse.BooleanOptionalAction, default=True, help="time new processes too")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    torch.set_num_threads(1)
    rng, run = np.random.default_rng(0), Run(arguments)
    for n_points in arguments.points:
        for connectivity in arguments.connectivity:
            mesh = make_mesh(n_points, connectivity, rng)
            for case in (*blocks(mesh, arguments.blocks), *whole_mesh_slices(mesh, connectivity, rng)):
                run.measure(case, f"{n_points:,}", connectivity)
    for n_points in arguments.stored_points:
        for connectivity in arguments.connectivity:
            with tempfile.TemporaryDirectory() as folder:
                make_mesh(n_points, connectivity, rng).save(f"{folder}/mesh")
                for case in blocks(open_warm(f"{folder}/mesh"), arguments.blocks):
                    run.measure(case, f"{n_points:,}, memmap", connectivity)
                # The map would keep the removed files on the disk and in memory.
                del case
    run.finish()
    if arguments.start_up:
        report_start_up()


if __name__ == "__main__":
    main()

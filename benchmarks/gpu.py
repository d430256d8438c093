"""Training beside TRL, and mesh slicing, on a GPU. It needs no network, and mmdata need not be installed.

    python benchmarks/gpu.py [--tiny] [--rows N] [--epochs 2]

A random Qwen3-VL with the sizes of the 2B model trains with LoRA in bf16, on distinct 640 x 480 photos.
First, one step must give mmdata and TRL the same loss and gradient norm. Each is then tried at three batch
sizes on a quarter of the rows, and timed at its best, without loading the model. "Waiting" is the share of
the training time in which the Trainer fetches batches, the start of the loader's workers included.
TRL is left out unless it is installed.

--tiny shrinks everything, so that the script can be checked on a CPU. Its figures mean nothing.
"""

import argparse
import importlib.util
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))

import numpy as np
import torch
import transformers
from random_qwen import save_random_qwen
from trainers import (
    ALL_LAYERS,
    CUDA,
    Model,
    Timing,
    best_of,
    check_same_step,
    run_mmdata,
    run_trl,
    write_rows,
)

from mmdata import Mesh

DEVICE = torch.device("cuda" if CUDA else "cpu")


def compare_training(folder: Path, n_rows: int, epochs: int, tiny: bool) -> list[str]:
    rows = write_rows(folder, n_rows)
    model = Model(save_random_qwen(folder / "model", rows, DEVICE, tiny), {}, ALL_LAYERS)
    batches = [{"size": size} for size in ((2,) if tiny else (8, 16, 32))]
    few, timings = (model, rows[: n_rows // 4], folder / "trials"), {}
    if importlib.util.find_spec("trl"):
        check_same_step(model, rows[:2], folder / "check")
        timings["TRL"] = run_trl(
            model, rows, folder / "trl", epochs, **best_of(run_trl, "TRL", batches, *few)
        )
    else:
        print("TRL is not installed, so there is nothing to compare with")
    ours = partial(run_mmdata, model, rows, epochs=epochs, **best_of(run_mmdata, "mmdata", batches, *few))
    timings["mmdata, cached features"] = ours(folder / "features")
    timings["mmdata, stored pixels"] = ours(folder / "pixels", cache_image_features=False)
    baseline = next(iter(timings.values()))
    return [
        f"| {n_rows} rows x {epochs} | samples/s | ratio | with preparation | ratio | peak GiB | waiting |",
        "|---|--:|--:|--:|--:|--:|--:|",
        *(training_line(name, each, baseline, n_rows * epochs) for name, each in timings.items()),
    ]


def training_line(name: str, run: Timing, baseline: Timing, n_samples: int) -> str:
    rates = (
        f"{n_samples / own:.1f} | {other / own:.1f}"
        for own, other in ((run.training, baseline.training), (run.whole, baseline.whole))
    )
    peak = "" if run.peak_bytes is None else f"{run.peak_bytes / 2**30:.1f}"
    return f"| {name} | {' | '.join(rates)} | {peak} | {run.waiting / run.training:.1%} |"


def compare_slicing(n_points: int) -> list[str]:
    rng = np.random.default_rng(0)
    cells = rng.integers(n_points, size=(2 * n_points, 3))
    fields = {"pressure": torch.rand(n_points), "velocity": torch.rand(n_points, 3)}
    mesh = Mesh(torch.rand(n_points, 3), cells, point_data=fields)
    on_device, order = mesh.to(DEVICE), torch.from_numpy(rng.permutation(n_points))
    selections = {
        "keep a tenth": order[: n_points // 10],
        "keep half": order[: n_points // 2],
        "keep half, by mask": order % 2 == 0,
    }
    lines = [f"| {n_points:,} points | host, ms | {DEVICE.type}, ms | ratio |", "|---|--:|--:|--:|"]
    for name, selection in selections.items():
        calls = partial(mesh.slice_points, selection), partial(on_device.slice_points, selection.to(DEVICE))
        assert calls[0]() == calls[1]().to("cpu"), name
        host, device = map(median_seconds, calls)
        lines.append(f"| {name} | {host * 1000:.2f} | {device * 1000:.2f} | {host / device:.1f} |")
    return lines


def median_seconds(call: Callable[[], object]) -> float:
    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        call()
        if CUDA:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tiny", action="store_true", help="a short run, which needs no GPU")
    parser.add_argument("--rows", type=int, help="768, or 8 with --tiny")
    parser.add_argument("--epochs", type=int, default=2)
    options = parser.parse_args()
    if not CUDA and not options.tiny:
        parser.error("there is no CUDA device. To check the script on a CPU, pass --tiny")
    transformers.PrinterCallback.on_log = lambda *_, **__: None
    print(torch.cuda.get_device_name() if CUDA else "CPU", f"with torch {torch.__version__}\n")
    print("\n".join(compare_slicing(10_000 if options.tiny else 10_000_000)), end="\n\n", flush=True)
    n_rows = options.rows or (8 if options.tiny else 768)
    with tempfile.TemporaryDirectory() as folder:
        print("", *compare_training(Path(folder), n_rows, options.epochs, options.tiny), sep="\n")


if __name__ == "__main__":
    main()

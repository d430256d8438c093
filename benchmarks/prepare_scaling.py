"""How `prepare` and a store scale: opening many samples, two workers against one, and memory against rows.

python benchmarks/prepare_scaling.py [--open-samples 1000000] [--rows 200] [--repeats 2]
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import resource
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from mmdata import HuggingFaceTransform, Mesh, PreparedDataset, multimodal_instruct_dataset, prepare
from mmdata.store.format.manifest import read_manifest
from mmdata.transforms import Compose, Normalize, SampleCells

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


class Tiny:
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return {"tokens": [index, 1, 2]}


def quiet_prepare(dataset, store, n_workers):
    with contextlib.redirect_stderr(io.StringIO()):
        prepare(dataset, store, num_workers=n_workers)


def seconds_of(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def open_and_read(store, count):
    assert PreparedDataset(store)[count - 1] == Tiny(count)[count - 1]


def write_rows(folder, count):
    """Each row has a photo-sized JPEG of its own, and one of 16 meshes."""
    rng = np.random.default_rng(0)
    for number in range(16):
        Mesh(rng.random((5000, 3), np.float32), rng.integers(0, 5000, (10_000, 3))).save(
            folder / f"mesh{number}"
        )
    picture = Image.fromarray(rng.integers(0, 256, (30, 40, 3), np.uint8)).resize((640, 480))
    with (folder / "rows.jsonl").open("w") as stream:
        for row in range(count):
            picture.paste(tuple(rng.integers(0, 256, 3).tolist()), (0, 0, 64, 64))
            picture.save(folder / f"{row}.jpg")
            media = {"image": f"{row}.jpg", "mesh": f"mesh{row % 16}"}
            print(
                json.dumps({"input": f"What is part {row}?", "output": "A bracket. " * 20, **media}),
                file=stream,
            )


def make_dataset(folder, count):
    size = {"longest_edge": 256}
    settings = {"do_image_splitting": False, "size": size, "max_image_size": size, "image_seq_len": 16}
    return multimodal_instruct_dataset(
        HuggingFaceTransform(MODEL, processor_kwargs=settings),
        source=folder / "rows.jsonl",
        split=f"train[:{count}]",
        mesh_transform=Compose([Normalize(), SampleCells(1000, seed=0)]),
    )


def peak_mib(folder, count):
    quiet_prepare(make_dataset(folder, count), folder / "memory", 0)
    shutil.rmtree(folder / "memory")
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def seconds_by_workers(folder, count, repeats):
    dataset, seconds, shards = make_dataset(folder, count), {1: [], 2: []}, []
    dataset[0]
    for n_workers in (1, 2) * repeats:
        seconds[n_workers].append(seconds_of(quiet_prepare, dataset, folder / "timed", n_workers))
        shards.append(read_manifest(folder / "timed").shards)
        shutil.rmtree(folder / "timed")
    assert all(each == shards[0] for each in shards)
    return statistics.median(seconds[1]), statistics.median(seconds[2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--open-samples", type=int, default=1_000_000)
    parser.add_argument("--rows", type=int, default=200, help="Memory is also measured at ten times as many.")
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    n_open, n_rows, n_timed = options.open_samples, options.rows, 5 * options.rows
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_rows(folder, 10 * n_rows)
        # First, since a new process starts from its parent's peak.
        few, many = (in_new_process(peak_mib, folder, count) for count in (n_rows, 10 * n_rows))
        one, two = seconds_by_workers(folder, n_timed, options.repeats)
        quiet_prepare(Tiny(n_open), folder / "many", 2)
        opening = max(seconds_of(open_and_read, folder / "many", n_open) for _ in range(options.repeats))
    speed = f"{one / two:.2f}x ({two:.1f} s, {one:.1f} s)"
    print("| what | measured |\n|---|---|")
    print(f"| opening {n_open:,} samples and reading one | {opening:.3f} s |")
    print(f"| 2 workers against 1, {n_timed:,} rows | {speed} |")
    memory = f"{many / few:.2f}x ({many:.0f} MiB, {few:.0f} MiB)"
    print(f"| peak memory, {10 * n_rows:,} rows against {n_rows:,} | {memory} |")


if __name__ == "__main__":
    main()

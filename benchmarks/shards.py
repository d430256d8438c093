"""Random reads from a store as its number of shards grows.

    python benchmarks/shards.py [--shards 1000 2000 10000] [--seconds 3]

Each shard holds one text sample of 256 tokens, so that finding a sample is much of a read. Its offsets fit in
memory, as those of a shard of images do. A shard of thousands of samples takes twice the maps and files.

The last row reads the largest store through several readers at once, as a mix of stores does. Each case has
a process of its own, with one thread and at most 1,024 open files, and the files are in the page cache. A
first pass opens the shards and checks every sample. Then the cases take turns, and the median round counts.
With TMPDIR on a memory disk, such as /dev/shm, the stores are built sooner.
"""

import argparse
import multiprocessing
import resource
import statistics
import tempfile
import time
from contextlib import ExitStack
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import ConcatDataset

import mmdata

ROUNDS = 7
N_READERS = 2


def sample(number: int) -> dict:
    tokens = np.random.default_rng(number).integers(50_000, size=256).tolist()
    mask = [True] * 128 + [False] * 128
    return {"tokens": tokens, "mask": mask, "labels": [-100] * 128 + tokens[128:]}


def serve(store: Path, n_readers: int, pipe: Connection) -> None:
    """Send the time that a first read takes, then a read's mean time for each duration that arrives."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    dataset = ConcatDataset([mmdata.PreparedDataset(store) for _ in range(n_readers)])
    n_samples, opening = len(dataset) // n_readers, 0.0
    for index in range(len(dataset)):
        start = time.perf_counter()
        read = dataset[index]
        opening += time.perf_counter() - start
        assert read == sample(index % n_samples), index
    pipe.send(opening / len(dataset))
    rng = np.random.default_rng(0)
    while True:
        seconds = pipe.recv()
        n_reads, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            for index in rng.integers(len(dataset), size=100).tolist():
                dataset[index]
            n_reads += 100
        pipe.send(elapsed / n_reads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--shards", type=int, nargs="+", default=[1000, 2000, 10_000])
    parser.add_argument("--seconds", type=float, default=2, help="the time for each case")
    options = parser.parse_args()
    torch.set_num_threads(1)
    processes = multiprocessing.get_context("fork")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for count in options.shards:
            stored = mmdata.prepare(list(map(sample, range(count))), folder / str(count), shard_bytes=1)
            assert len(stored.shard_names) == count
        pipes, first_reads = {}, {}
        for count, n_readers in [*((count, 1) for count in options.shards), (options.shards[-1], N_READERS)]:
            name = f"{count:,}" if n_readers == 1 else f"{n_readers} stores of {count:,}"
            pipes[name], theirs = processes.Pipe()
            process = processes.Process(target=serve, args=(folder / str(count), n_readers, theirs))
            process.start()
            theirs.close()
            stack.callback(process.kill)
            first_reads[name] = pipes[name].recv()
        times = {name: [] for name in pipes}
        for _ in range(ROUNDS):
            for name, pipe in pipes.items():
                pipe.send(options.seconds / ROUNDS)
                times[name].append(pipe.recv())
    medians = {name: statistics.median(each) for name, each in times.items()}
    baseline = next(iter(medians.values()))
    print("\n| shards | a random read, µs | ratio | a shard's first read, µs |\n|---|--:|--:|--:|")
    for name, seconds in medians.items():
        print(f"| {name} | {seconds * 1e6:.0f} | {seconds / baseline:.2f} | {first_reads[name] * 1e6:.0f} |")


if __name__ == "__main__":
    main()

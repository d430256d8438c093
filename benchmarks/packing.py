"""How full packs are, and how long the plan takes, beside filling packs in order.

python benchmarks/packing.py [--samples 1000000]
"""

import argparse
import time

import numpy as np

from mmdata.batching.packed import PackedDataset

MAX_SEQ_LEN = 2048


class SizesOnly:
    """Stands for a store, which knows its samples' sizes without reading them."""

    def __init__(self, tokens, images=0, mesh_points=0):
        columns = np.broadcast_arrays(tokens, images, mesh_points)
        self.sizes = dict(zip(("tokens", "images", "mesh_points"), map(np.array, columns), strict=True))

    def __len__(self):
        return len(self.sizes["tokens"])

    def __getitem__(self, index):
        tokens = [1] * self.sizes["tokens"][index]
        return {"tokens": tokens, "labels": tokens}


def cases(n_samples):
    random = np.random.default_rng(0)

    def lengths(median, extra=0):
        return np.clip(random.lognormal(np.log(median), 1, n_samples).astype(int) + extra, 8, MAX_SEQ_LEN)

    images = random.choice([0, 1, 2, 4], n_samples, p=[0.6, 0.3, 0.07, 0.03])
    points = (random.random(n_samples) < 0.3) * random.integers(1_000, 50_000, n_samples)
    mixed = SizesOnly(lengths(200, 64 * images + 16 * (points > 0)), images, points)
    yield "log-normal, median 200", SizesOnly(lengths(200)), {}
    yield "log-normal, median 600", SizesOnly(lengths(600)), {}
    yield "text, images and meshes", mixed, {}
    yield "the same, 8 images and 100k points a pack", mixed, {"images": 8, "mesh_points": 100_000}
    yield "the same, 4 images and 50k points a pack", mixed, {"images": 4, "mesh_points": 50_000}
    yield "an image each, 6 a pack", SizesOnly(lengths(200, 64), 1), {"images": 6}


def packs_in_order(sizes, limits):
    """torchtune's way: start a new pack whenever the next sample does not fit."""
    n_packs, used = 1, [0] * len(limits)
    for size in zip(*(sizes[name].tolist() for name in limits), strict=True):
        used = [a + b for a, b in zip(used, size, strict=True)]
        if any(total > limit for total, limit in zip(used, limits.values(), strict=True)):
            n_packs, used = n_packs + 1, size
    return n_packs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1_000_000)
    n_samples = parser.parse_args().samples
    start = time.perf_counter()
    PackedDataset(SizesOnly([1, 2]), max_seq_len=2)
    print(f"{n_samples:,} samples, {MAX_SEQ_LEN} tokens a pack.", end=" ")
    print(f"Loading the planner, once a process: {time.perf_counter() - start:.2f} s\n")
    print("| samples | plan | fill | upper bound | filling in order |\n|---|---|---|---|---|")
    for name, dataset, caps in cases(n_samples):
        start = time.perf_counter()
        packs = PackedDataset(dataset, max_seq_len=MAX_SEQ_LEN, **{f"max_{k}": v for k, v in caps.items()})
        seconds = time.perf_counter() - start
        limits = {"tokens": MAX_SEQ_LEN, **caps}
        for key, limit in limits.items():
            assert packs.sizes[key].max() <= limit
            assert packs.sizes[key].sum() == dataset.sizes[key].sum()
        least = {key: dataset.sizes[key].sum() / limit for key, limit in limits.items()}
        bound, in_order = (
            least["tokens"] / n for n in (max(least.values()), packs_in_order(dataset.sizes, limits))
        )
        print(f"| {name} | {seconds:.2f} s | {packs.fill:.2%} | {bound:.2%} | {in_order:.2%} |")


if __name__ == "__main__":
    main()

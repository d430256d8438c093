"""What an edit costs a store: `prepare` after each kind of change, beside the first build.

The rows are questions about images and meshes of their own, built with SmolVLM's processor on one process.
Each time includes opening the rows. The last store is compared with a clean build, sample for sample.

    python benchmarks/updating.py [--rows 20000]
"""

import argparse
import contextlib
import io
import json
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from mmdata import HuggingFaceTransform, multimodal_instruct_dataset, prepare
from mmdata.store.format.records import digest
from mmdata.transforms import SamplePoints

SMALL_TILES = {
    "do_image_splitting": False,
    "size": {"longest_edge": 64},
    "max_image_size": {"longest_edge": 64},
}


def make_row(folder, number):
    draw = np.random.default_rng(number)
    row = {"input": f"What is part {number}?", "output": f"A bracket with {number % 9} holes."}
    if number % 4:
        Image.fromarray(draw.integers(256, size=(64, 64, 3), dtype=np.uint8)).save(folder / f"{number}.jpg")
        return row | {"image": f"{number}.jpg"}
    np.save(folder / f"{number}.npy", draw.random((256, 3), dtype=np.float32))
    return row | {"mesh": f"{number}.npy"}


def timed_prepare(folder, transform, store="store"):
    began = time.perf_counter()
    with contextlib.redirect_stderr(io.StringIO()):
        source = folder / "rows.jsonl"
        dataset = multimodal_instruct_dataset(transform, source=source, mesh_transform=SamplePoints(64))
        stored = prepare(dataset, folder / store)
    return time.perf_counter() - began, stored


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    n_rows = parser.parse_args().rows
    transform = HuggingFaceTransform("HuggingFaceTB/SmolVLM-256M-Instruct", processor_kwargs=SMALL_TILES)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = [make_row(folder, number) for number in range(n_rows)]
        changes = {
            "the first build": lambda: None,
            "nothing": lambda: None,
            "1% appended": lambda: rows.extend(make_row(folder, n_rows + n) for n in range(n_rows // 100)),
            "one row edited": lambda: rows[n_rows // 2].update(output="A flange."),
            "one row inserted at the start": lambda: rows.insert(0, make_row(folder, 2 * n_rows)),
            "one image replaced": lambda: Image.new("RGB", (64, 64)).save(folder / f"{n_rows // 4 | 1}.jpg"),
            "every file touched": lambda: [file.touch() for file in folder.glob("*.*")],
        }
        print("| change | seconds | of the first build | new shards |\n|---|---|---|---|")
        first, names = None, set()
        for change, make in changes.items():
            make()
            (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
            seconds, stored = timed_prepare(folder, transform)
            first, before, names = first or seconds, names, {entry.name for entry in stored.manifest.shards}
            shards = f"{len(names - before)} of {len(names)}"
            print(f"| {change} | {seconds:.1f} | {seconds / first:.1%} | {shards} |")
        _, clean = timed_prepare(folder, transform, "clean")
        assert list(map(digest, stored)) == list(map(digest, clean))


if __name__ == "__main__":
    main()

"""Kill `prepare` at random moments, and check what it leaves and what a rerun makes of it.

Runs are forked, so that none pays for imports. Half replace an earlier store, and half use two workers.

With --bucket, the store is in a mock of S3 on the loopback interface.

    python benchmarks/kill_prepare.py [--kills 200] [--bucket]
"""

import argparse
import contextlib
import io
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from collections import Counter
from itertools import count
from pathlib import Path

import fsspec
from object_storage import mock_of_s3

from mmdata import Mesh, PreparedDataset, StoreError, multimodal_instruct_dataset, prepare, verify

SHARD_BYTES = 32_000


def bytes_transform(sample):
    tokens = [byte for message in sample["messages"] for byte in message.text_content.encode()]
    return {"tokens": tokens, "mask": [False] * len(tokens)}


def make_dataset(answer):
    meshes = (Mesh([[0, 0, 0], [row, 0, 0], [0, 1, 0]], [[0, 1, 2]]) for row in range(24))
    rows = [{"input": f"Row {row}?", "output": answer * 20, "mesh": mesh} for row, mesh in enumerate(meshes)]
    return multimodal_instruct_dataset(bytes_transform, source=rows)


def quiet_prepare(dataset, store, n_workers=0):
    with contextlib.redirect_stderr(io.StringIO()) as said:
        prepare(dataset, store, num_workers=n_workers, shard_bytes=SHARD_BYTES)
    return said.getvalue()


def start(dataset, store, n_workers):
    process = multiprocessing.get_context("fork").Process(
        target=quiet_prepare, args=(dataset, store, n_workers)
    )
    process.start()
    return process


def seconds_of_a_run(dataset, store, n_workers):
    began = time.perf_counter()
    start(dataset, store, n_workers).join()
    return time.perf_counter() - began


def contents(store, *, with_notes=False):
    files, root = fsspec.url_to_fs(store, use_listings_cache=False)
    names = (name.removeprefix(f"{root}/") for name in files.find(root))
    return {name: files.cat_file(f"{root}/{name}") for name in names if with_notes or name[0] != "."}


def copy(store, target):
    for name, data in contents(store, with_notes=True).items():
        with fsspec.open(f"{target}/{name}", "wb") as stream:
            stream.write(data)


def what_is_left(store, known):
    try:
        samples = list(PreparedDataset(store))
    except StoreError:
        assert "manifest.json" not in contents(store)
        return "no store, or an unfinished one"
    verify(store)
    (name,) = [name for name, expected in known.items() if samples == expected]
    return name


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--bucket", action="store_true")
    options, draw = parser.parse_args(), random.Random(0)
    old, new = make_dataset("old "), make_dataset("new ")
    known = {"the earlier store": list(old), "the new store": list(new)}
    left, resumed = Counter(), Counter()
    with tempfile.TemporaryDirectory() as name:
        folder, os.environ["MMDATA_CACHE_DIR"] = name, f"{name}/cache"
        if options.bucket:
            mock_of_s3(Path(name))
            fsspec.filesystem("s3").mkdir(folder := "s3://benchmark")
        stores = (f"{folder}/{number}" for number in count())
        quiet_prepare(old, f"{folder}/old")
        quiet_prepare(new, f"{folder}/clean")
        clean = contents(f"{folder}/clean")
        seconds = {
            n: statistics.median(seconds_of_a_run(new, next(stores), n) for _ in range(3)) for n in (0, 2)
        }
        while left.total() < options.kills:
            store, n_workers, replacing = next(stores), draw.choice((0, 2)), draw.random() < 0.5
            if replacing:
                copy(f"{folder}/old", store)
            process = start(new, store, n_workers)
            time.sleep(draw.uniform(0, 1.1 * seconds[n_workers]))
            process.kill()
            process.join()
            assert process.exitcode in (0, -9)
            if process.exitcode:
                state = what_is_left(store, known)
                assert state in known or not replacing
                left[state] += 1
                resumed[state] += "keeping" in quiet_prepare(new, store)
                # A bucket keeps the replaced shards for their readers.
                found = contents(store)
                assert found.items() >= clean.items() if options.bucket and replacing else found == clean
    print(
        "| the kill left | kills | reruns that kept shards | reruns equal to a clean run |\n|---|---|---|---|"
    )
    for state, n_kills in left.most_common():
        print(f"| {state} | {n_kills} | {resumed[state]} | {n_kills} |")


if __name__ == "__main__":
    main()

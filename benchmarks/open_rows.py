"""Time and memory of opening a JSON Lines, a JSON and a CSV file, beside `datasets.load_dataset`.

    python benchmarks/open_rows.py [--megabytes 44]

Each reader gets a fresh process on one thread, and first opens a tiny file, so that imports are not counted.
It then opens the large file and reads 1,000 rows. "Held" is how much the resident memory has grown by then,
and "peak" is its largest growth. `datasets` starts with an empty cache, as on first use, and its memory
includes the pages that it maps from there. Afterwards each reader's rows are all compared with those written.
It needs Linux, for /proc.
"""

import argparse
import csv
import json
import multiprocessing
import os
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

FORMATS = {"JSON Lines": "jsonl", "JSON": "json", "CSV": "csv"}
Reader = tuple[int, Callable[[int], dict]]


def row_at(index: int) -> dict[str, str]:
    question = f'Is "part {index}", seen from the café, {"very " * (index % 64)}bent?'
    return {"input": question, "output": f"No. {index}"}


def write_rows(file: Path, n_bytes: int) -> int:
    with file.open("w", encoding="utf-8", newline="") as stream:
        table, n_rows = csv.DictWriter(stream, ["input", "output"]), 0
        if file.suffix == ".csv":
            table.writeheader()
        while stream.tell() < n_bytes:
            for index in range(n_rows, n_rows := n_rows + 100):
                if file.suffix == ".csv":
                    table.writerow(row_at(index))
                elif file.suffix == ".json":
                    stream.write(("," if index else "[") + json.dumps(row_at(index), ensure_ascii=False))
                else:
                    stream.write(json.dumps(row_at(index), ensure_ascii=False) + "\n")
        if file.suffix == ".json":
            stream.write("]")
    return n_rows


def open_with_mmdata(file: Path) -> Reader:
    from mmdata import multimodal_instruct_dataset

    texts = []

    def keep_texts(sample: dict) -> dict:
        texts[:] = [message.text_content for message in sample["messages"]]
        return {"tokens": [0], "mask": [False]}

    def read(index: int) -> dict:
        dataset[index]
        return dict(zip(("input", "output"), texts, strict=True))

    dataset = multimodal_instruct_dataset(keep_texts, source=file)
    return len(dataset), read


def open_with_datasets(file: Path) -> Reader:
    import datasets

    datasets.disable_progress_bars()
    kind = "csv" if file.suffix == ".csv" else "json"
    dataset = datasets.load_dataset(kind, data_files=str(file), split="train", cache_dir=f"{file}.cache")
    return len(dataset), dataset.__getitem__


def megabytes(name: str) -> float:
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def measure(open_file: Callable[[Path], Reader], tiny: Path, file: Path, n_rows: int) -> list[float]:
    """Return the seconds, and the held and the peak megabytes."""
    open_file(tiny)[1](0)
    before, start = megabytes("VmRSS"), time.perf_counter()
    length, read = open_file(file)
    for index in range(0, n_rows, max(n_rows // 1000, 1)):
        read(index)
    figures = [time.perf_counter() - start, megabytes("VmRSS") - before, megabytes("VmHWM") - before]
    if length != n_rows or any(read(index) != row_at(index) for index in range(n_rows)):
        raise ValueError(f"{open_file.__name__} gives other rows than those of {file.name}")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=44)
    n_bytes = parser.parse_args().megabytes * 10**6
    # Offline, since `datasets` would spend time on reporting each load to the Hub.
    os.environ.update(OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1")
    print(f"| {n_bytes / 1e6:.0f} MB of | rows | reader | seconds | held, MB | peak, MB | peak / file |")
    print("|---|---:|---|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as folder:
        for name, suffix in FORMATS.items():
            tiny, file = Path(folder, f"tiny.{suffix}"), Path(folder, f"rows.{suffix}")
            write_rows(tiny, 1000)
            n_rows = write_rows(file, n_bytes)
            for reader, open_file in {"mmdata": open_with_mmdata, "`datasets`": open_with_datasets}.items():
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    seconds, held, peak = pool.submit(measure, open_file, tiny, file, n_rows).result()
                ratio = f"{peak * 1e6 / file.stat().st_size:.2f}\N{MULTIPLICATION SIGN}"
                cells = f"{n_rows:,} | {reader} | {seconds:.2f} | {held:.0f} | {peak:.0f} | {ratio}"
                print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()

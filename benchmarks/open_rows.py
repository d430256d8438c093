"""Time and memory of opening a JSON Lines file and reading 1,000 of its rows, at two sizes.

    python benchmarks/open_rows.py

The process's peak includes the libraries. The index is the peak of what opening allocates, for each row.
"""

import json
import resource
import tempfile
import time
import tracemalloc
from pathlib import Path

from mmdata import multimodal_instruct_dataset


def to_bytes(sample):
    tokens = list(sample["messages"][-1].text_content.encode())
    return {"tokens": tokens, "mask": [False] * len(tokens)}


def open_and_read(file: Path, n_rows: int) -> float:
    start = time.perf_counter()
    dataset = multimodal_instruct_dataset(to_bytes, source=file)
    for index in range(0, n_rows, n_rows // 1000):
        if len(dataset) != n_rows or bytes(dataset[index]["tokens"]).decode() != str(index):
            raise SystemExit(f"row {index} is wrong")
    return time.perf_counter() - start


def main() -> None:
    print("| rows | file, MiB | seconds | peak of the process, MiB | index, bytes a row |")
    print("|---:|---:|---:|---:|---:|")
    figures = []
    with tempfile.TemporaryDirectory() as folder:
        for n_rows in (100_000, 1_000_000):
            file = Path(folder) / f"{n_rows}.jsonl"
            with file.open("w") as stream:
                stream.writelines(
                    json.dumps({"input": "word " * 40, "output": n}) + "\n" for n in range(n_rows)
                )
            seconds = min(open_and_read(file, n_rows) for _ in range(3))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
            tracemalloc.start()
            open_and_read(file, n_rows)
            index = tracemalloc.get_traced_memory()[1] / n_rows
            tracemalloc.stop()
            figures.append((seconds, peak))
            size = file.stat().st_size / 2**20
            print(f"| {n_rows:,} | {size:.0f} | {seconds:.2f} | {peak:.0f} | {index:.0f} |")
    print(f"| ratio | | {figures[1][0] / figures[0][0]:.1f} | {figures[1][1] / figures[0][1]:.1f} | |")


if __name__ == "__main__":
    main()

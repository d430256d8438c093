"""Time and peak memory of `mmdata inspect` on 100,000 rows, beside 10,000.

    python benchmarks/inspect_scale.py

Each run is a fresh process, so its figures include the libraries. Its standard error is a terminal, and the
last state of its progress bar is printed. One row in a thousand is bad, and a run must list just those.
"""

import json
import os
import pty
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import trimesh
from PIL import Image

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZES = (10_000, 100_000)
N_FILES = 200


def write_media(folder: Path) -> None:
    for number in range(N_FILES):
        Image.effect_noise((128, 128), 50).convert("RGB").save(folder / f"{number}.png")
        trimesh.creation.icosphere(2, radius=number + 1).export(folder / f"{number}.ply")


def write_rows(file: Path, n_rows: int, with_media: bool) -> list[int]:
    bad = range(500, n_rows, 1000)
    with file.open("w") as stream:
        for n in range(n_rows):
            row = {"question": f"Question {n}: " + "word " * (n % 80), "answer": f"The answer is {n}."}
            if with_media:
                row["picture"] = f"{n % N_FILES}.png"
                row["geometry"] = f"{n // 20 % N_FILES}.ply" if n % 20 == 0 else None
            stream.write(json.dumps(row)[: -9 if n in bad else None] + "\n")
    return list(bad)


def run(file: Path, options: list[str]) -> tuple[dict, float, float, list[str]]:
    """The report, the seconds, the peak in MiB, and each state of the progress bar."""
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "mmdata", "inspect", str(file), "--json", *options]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "90"}
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=terminal, env=environment)
        os.close(terminal)
        drawn = bytearray()
        with suppress(OSError):  # How a terminal says that its writer has gone.
            while chunk := os.read(reader, 1 << 16):
                drawn += chunk
        os.close(reader)
        peak = os.wait4(process.pid, 0)[2].ru_maxrss / 2**10
        seconds = time.perf_counter() - start
        output.seek(0)
        plain = re.sub(r"\x1b\[[\d;?]*\w", "", drawn.decode())
        return json.load(output), seconds, peak, re.findall(r"Inspecting[^\r\n]*", plain)


def main() -> None:
    cases = {"text, tokenized": (False, ["--model", MODEL]), "images and meshes, no tokenizer": (True, [])}
    print("| data | rows | seconds | peak, MiB | draws of the bar |")
    print("|---|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as name:
        write_media(folder := Path(name))
        for case, (with_media, options) in cases.items():
            figures = []
            for n_rows in SIZES:
                bad = write_rows(folder / "rows.jsonl", n_rows, with_media)
                report, seconds, peak, bars = run(folder / "rows.jsonl", options)
                listed = sorted(each["row"] for group in report["problems"] for each in group["rows"])
                if listed != bad or report["splits"][0]["checked"] != n_rows or not bars:
                    raise SystemExit(f"the report on {n_rows} rows is wrong, or no bar was drawn")
                figures.append((seconds, peak))
                print(f"| {case} | {n_rows:,} | {seconds:.1f} | {peak:.0f} | {len(bars)} |", flush=True)
            (few_seconds, few_peak), (seconds, peak) = figures
            print(f"| ratio | 10 | {seconds / few_seconds:.1f} | {peak / few_peak:.2f} | |")
    print(f"\n{bars[-1]}")


if __name__ == "__main__":
    main()

"""Time, memory and scores of `mmdata demo`, beside the demo of an earlier checkout.

    git worktree add ../earlier e27f448
    python benchmarks/demo.py ../earlier

Each demo runs once, in a process and an empty folder of its own, on all cores as it does for a user. Download
the model first, or the first demo pays for that. Without a checkout, only this one's demo runs.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCORES = ("exact_match_before", "exact_match", "exact_match_images_shuffled", "exact_match_meshes_shuffled")


def run_demo(checkout: Path) -> tuple[float, float, list[float]]:
    """Return the seconds, the peak GiB and the scores."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        # `python -m` finds the package in its working directory first.
        command = [sys.executable, "-m", "mmdata", "demo", folder]
        process = subprocess.Popen(command, cwd=checkout, stdout=sys.stderr)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            raise SystemExit(f"the demo of {checkout} failed")
        metrics = json.loads(Path(folder, "metrics.json").read_text())
    return seconds, usage.ru_maxrss / 2**20, [metrics[name] for name in SCORES]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier", type=Path, nargs="?", help="another checkout of mmdata")
    checkouts = {"this": Path(__file__).absolute().parents[1], "earlier": parser.parse_args().earlier}
    print("| checkout | seconds | GiB | before training | after | images shuffled | meshes shuffled |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, checkout in checkouts.items():
        if checkout is not None:
            seconds, memory, scores = run_demo(checkout)
            cells = [name, f"{seconds:.0f}", f"{memory:.1f}", *(f"{score:.2f}" for score in scores)]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

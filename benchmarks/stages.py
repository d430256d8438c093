"""Running the stages of a training as a user does, each by `mmdata train` in a process of its own."""

import json
import subprocess
import sys
import time
from pathlib import Path


def train_in_turn(stages: list[list[str]], folder: Path) -> None:
    """Train in `folder` with each list of arguments, and print the minutes that each process took."""
    minutes = []
    for number, arguments in enumerate(stages, 1):
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "mmdata", "train", *arguments], cwd=folder, check=True, stdout=sys.stderr
        )
        minutes.append((time.perf_counter() - start) / 60)
        print(f"stage {number}: {minutes[-1]:.1f} min", flush=True)
    print(f"in all: {sum(minutes):.1f} min")


def read_predictions(output_dir: Path) -> list[dict]:
    return [json.loads(line) for line in (output_dir / "predictions.jsonl").read_text().splitlines()]

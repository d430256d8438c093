"""Running the stages of a training as a user does, each by `mmdata train` in a process of its own."""

import json
import subprocess
import sys
import time
from pathlib import Path


def train_in_turn(configs: list[Path], folder: Path, *overrides: str) -> None:
    """Train each config in `folder`, and print the minutes from its process's start to its end."""
    minutes = []
    for config in configs:
        start = time.perf_counter()
        command = [sys.executable, "-m", "mmdata", "train", str(config.absolute()), *overrides]
        subprocess.run(command, cwd=folder, check=True, stdout=sys.stderr)
        minutes.append((time.perf_counter() - start) / 60)
        print(f"{config.name}: {minutes[-1]:.1f} min", flush=True)
    print(f"in all: {sum(minutes):.1f} min")


def read_predictions(output_dir: Path) -> list[dict]:
    return [json.loads(line) for line in (output_dir / "predictions.jsonl").read_text().splitlines()]

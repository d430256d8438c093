"""What an evaluation finds, and the files that hold it."""

import json
import math
import os
from dataclasses import dataclass
from pathlib import Path

PREDICTIONS_FILE = "predictions.jsonl"
METRICS_FILE = "metrics.json"


@dataclass
class Prediction:
    """A held-out row's answers. A shuffled one is None where that shuffle left the row as it was."""

    row: int
    question: str
    expected: str
    generated: str
    images_shuffled: str | None = None
    meshes_shuffled: str | None = None


@dataclass
class Evaluation:
    metrics: dict[str, float]
    predictions: list[Prediction]

    def write(self, folder: Path) -> None:
        """Each file is whole or absent, and metrics are never beside another evaluation's predictions."""
        lines = "".join(json.dumps(vars(each)) + "\n" for each in self.predictions)
        # JSON has no NaN, which is the loss of a run that diverged.
        metrics = {name: value if math.isfinite(value) else None for name, value in self.metrics.items()}
        for name in (METRICS_FILE, PREDICTIONS_FILE):
            (folder / name).unlink(missing_ok=True)
        if lines:
            _write_whole(folder / PREDICTIONS_FILE, lines)
        _write_whole(folder / METRICS_FILE, json.dumps(metrics, indent=2) + "\n")


def _write_whole(file: Path, text: str) -> None:
    partial = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        with partial.open("w", encoding="utf-8") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)

"""What an evaluation finds, and the files that hold it."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path

from mmdata.atomic import write_atomically

PREDICTIONS_FILE = "predictions.jsonl"
METRICS_FILE = "metrics.json"
# What each shuffle adds to the name of a score.
SHUFFLE_SUFFIXES = {"images": "_images_shuffled", "meshes": "_meshes_shuffled"}


@dataclass
class Prediction:
    """A held-out row's answers. A shuffled one is None where that shuffle left the row as it was."""

    row: int
    question: str
    expected: str
    generated: str
    images_shuffled: str | None = None
    meshes_shuffled: str | None = None
    # The name of its held-out set, if there are several.
    set: str | None = None

    def to_json(self) -> str:
        values = dict(vars(self))
        name = values.pop("set")
        return json.dumps(values if name is None else {"set": name, **values})


@dataclass
class Evaluation:
    metrics: dict[str, float]
    predictions: list[Prediction]
    # The scores in `metrics`, without the name of a set before them or of a shuffle after them.
    score_names: list[str] = field(default_factory=list)

    def write(self, folder: Path) -> None:
        """Write each file atomically, and never leave metrics beside another evaluation's predictions."""
        lines = "".join(each.to_json() + "\n" for each in self.predictions)
        # JSON has no NaN, which is the loss of a run that diverged.
        metrics = {name: value if math.isfinite(value) else None for name, value in self.metrics.items()}
        delete_results(folder)
        if lines:
            write_atomically(folder / PREDICTIONS_FILE, lines.encode())
        write_atomically(folder / METRICS_FILE, f"{json.dumps(metrics, indent=2)}\n".encode())


def delete_results(folder: Path) -> None:
    for name in (METRICS_FILE, PREDICTIONS_FILE):
        (folder / name).unlink(missing_ok=True)

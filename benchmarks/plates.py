"""How well a model reads three numbers off simulated plates, trained from plates.yaml with no code.

    python benchmarks/plates.py

Each plate has its own width, length, place and pressure peak. The width is only in the mesh's coordinates,
the peak's position along the width is only in its field, and the Mach number is only in the table. A reading
is right if it is within 5% of the quantity's range of the true, unrounded value.
"""

import argparse
import csv
import re
import tempfile
from pathlib import Path
from statistics import fmean

import numpy as np
from stages import read_predictions, train_in_turn

CONFIG = str(Path(__file__).absolute().with_suffix(".yaml"))
SECOND_STAGE = [
    *("objective=sft", "init_from=aligned", "freeze=[mesh_encoder, mesh_projector]"),
    "lora={r: 16, lora_alpha: 32, target_modules: [q_proj, k_proj, v_proj, o_proj]}",
    *("training.output_dir=run", "training.max_steps=80", "training.per_device_train_batch_size=4"),
]
RANGES = {"width": (0.5, 2.5), "peak": (0.1, 0.9), "mach": (0.2, 0.9)}
N_TRAIN, N_TEST = 2000, 200
SIDE = 24


def write_plates(folder: Path, split: str, n_plates: int, rng: np.random.Generator) -> list[dict]:
    u, v = np.mgrid[0 : 1 : SIDE * 1j, 0 : 1 : SIDE * 1j].reshape(2, -1)
    corners = np.arange(SIDE * SIDE).reshape(SIDE, SIDE)[:-1, :-1].reshape(-1, 1)
    faces = np.vstack([corners + np.array([0, SIDE, 1]), corners + np.array([1, SIDE, SIDE + 1])])
    rows = []
    for number in range(n_plates):
        row = {"run": f"{split}-{number}"} | {name: rng.uniform(*ends) for name, ends in RANGES.items()}
        points = np.stack([u * row["width"], v * rng.uniform(0.5, 2.5), 0 * u], axis=1) + rng.normal(size=3)
        squared = (u - row["peak"]) ** 2 + (v - rng.uniform(0.2, 0.8)) ** 2
        pressure = 101_325 + rng.uniform(500, 2000) * np.exp(-squared / 0.02)
        np.savez(folder / "plates" / row["run"], points=points, faces=faces, pressure=pressure)
        rows.append(row)
    with (folder / f"{split}.csv").open("w", newline="") as file:
        table = csv.DictWriter(file, list(rows[0]))
        table.writeheader()
        table.writerows(rows)
    return rows


def share_right(name: str, answers: list[str], rows: list[dict]) -> float:
    low, high = RANGES[name]
    readings = [re.findall(r"\d+\.?\d*", answer) for answer in answers]
    return fmean(
        len(numbers) == len(RANGES)
        and abs(float(numbers[list(RANGES).index(name)]) - row[name]) <= 0.05 * (high - low)
        for numbers, row in zip(readings, rows, strict=True)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the plates")
    rng = np.random.default_rng(parser.parse_args().seed)
    with tempfile.TemporaryDirectory() as work:
        folder = Path(work)
        (folder / "plates").mkdir()
        write_plates(folder, "train", N_TRAIN, rng)
        rows = write_plates(folder, "test", N_TEST, rng)
        train_in_turn([[CONFIG], [CONFIG, *SECOND_STAGE]], folder)
        predictions = read_predictions(folder / "run")
    for name in RANGES:
        own, shuffled = ([each[key] for each in predictions] for key in ("generated", "meshes_shuffled"))
        print(f"{name}: {share_right(name, own, rows):.1%}, shuffled {share_right(name, shuffled, rows):.1%}")


if __name__ == "__main__":
    main()

"""Exact match and time of the two shape recipes, unchanged, on a folder of classes such as ModelNet40.

    python benchmarks/shapes.py FOLDER

The run starts in an empty folder, so its time includes reading the files, building the stores, both stages
and all scoring, but not the model's download. It keeps no data and no weights.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from stages import read_predictions, train_in_turn

RECIPES = Path(__file__).absolute().parents[1] / "recipes"
STAGES = ("shapes_1_align.yaml", "shapes_2_lora.yaml")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder of classes, with the splits train and test")
    source = f"dataset.source={json.dumps(str(parser.parse_args().folder.absolute()))}"
    with tempfile.TemporaryDirectory() as work:
        train_in_turn([[str(RECIPES / name), source] for name in STAGES], Path(work))
        output = Path(work, "runs", "shapes_2_lora")
        metrics, rows = json.loads((output / "metrics.json").read_text()), read_predictions(output)
    by_class = defaultdict(list)
    for row in rows:
        by_class[row["expected"]].append(row["generated"].strip() == row["expected"])
    print(f"{len(rows)} test shapes in {len(by_class)} classes")
    print(f"exact match: {metrics['exact_match']:.1%}")
    print(f"mean over the classes: {fmean(map(fmean, by_class.values())):.1%}")
    print(f"with the meshes shuffled: {metrics['exact_match_meshes_shuffled']:.1%}")


if __name__ == "__main__":
    main()

"""How soon a command answers: `inspect` on one row, and a mistake in a config.

    python benchmarks/startup.py [--repeats 3]

Each command runs in a fresh process on one thread, from its start to its exit, and must give the expected
status and words. It takes turns with `python -c "import torch"`, and the fastest run of each counts. A first,
untimed pass fills the caches of bytecode and of numba's kernels, as any earlier use would.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trimesh
from PIL import Image

FILES = {
    "text.jsonl": '{"input": "Why?", "output": "So."}\n',
    "text.csv": "input,output\nWhy?,So.\n",
    "media.jsonl": '{"input": "Why?", "output": "So.", "image": "part.png", "mesh": "part.stl"}\n',
    "media.csv": "input,output,image,mesh\nWhy?,So.,part.png,part.stl\n",
    "config.yaml": (
        "model: HuggingFaceTB/SmolLM2-135M-Instruct\n"
        "dataset: {_component_: mmdata.instruct_dataset, source: text.jsonl}\n"
        "store: store\n"
        "training: {output_dir: run}\n"
    ),
    "broken.yaml": "model: [",
}
# The arguments of `mmdata`, the exit status, and a part of the output.
CASES = {
    "`inspect`, a text row in JSON Lines": ("inspect text.jsonl", 0, "No bad rows among 1"),
    "`inspect`, a text row in CSV": ("inspect text.csv", 0, "No bad rows among 1"),
    "`inspect`, an image and a mesh in JSON Lines": ("inspect media.jsonl", 0, "642 points, 1,280 cells"),
    "`inspect`, an image and a mesh in CSV": ("inspect media.csv", 0, "642 points, 1,280 cells"),
    "`train`, bad YAML": ("train broken.yaml", 1, "not valid YAML"),
    "`train`, a misspelt section": ("train config.yaml lorra.r=4", 1, "'lora'?"),
    "`prepare`, a missing key": ("prepare config.yaml ~dataset", 1, "lacks the key"),
    "`inspect`, a wrong type": ("inspect config.yaml max_new_tokens=many", 1, "whole number"),
    "`eval`, a missing run": ("eval nowhere", 1, "no such folder"),
    "`train`, a misspelt key of a builder": ("train config.yaml dataset.pakced=true", 1, "'packed'?"),
    "`train`, a misspelt key of Trainer": ("train config.yaml training.max_step=1", 1, "'max_steps'?"),
}


def seconds_of(arguments: list[str], status: int, words: str, folder: Path) -> float:
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    seconds = time.perf_counter() - start
    if done.returncode != status or words not in " ".join((done.stdout + done.stderr).split()):
        raise SystemExit(f"{arguments} gave status {done.returncode}:\n{done.stdout}{done.stderr}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    baseline = '`python -c "import torch"`'
    commands = {baseline: (["-c", "import torch"], 0, "")} | {
        name: (["-m", "mmdata", *words.split()], *expected) for name, (words, *expected) in CASES.items()
    }
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name, text in FILES.items():
            (folder / name).write_text(text)
        Image.effect_noise((512, 512), 50).convert("RGB").save(folder / "part.png")
        trimesh.creation.icosphere().export(folder / "part.stl")
        passes = [
            {name: seconds_of(*command, folder) for name, command in commands.items()}
            for _ in range(1 + repeats)
        ]
    best = {name: min(each[name] for each in passes[1:]) for name in commands}
    print("| command | seconds | against importing torch |\n|---|---:|---:|")
    for name, seconds in best.items():
        print(f"| {name} | {seconds:.2f} | {seconds / best[baseline]:.2f}\N{MULTIPLICATION SIGN} |")


if __name__ == "__main__":
    main()

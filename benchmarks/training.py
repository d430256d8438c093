"""Samples a second of `mmdata train`, beside TRL on the same model, rows, LoRA and precision.

    python benchmarks/training.py [--objective sft|dpo] [--rows N] [--epochs 3] [--model NAME] [--all-linear]

Both fine-tune SmolVLM on distinct photos without image splitting, in bf16 on CUDA and in float32 on a CPU,
with the loss on the answers. First, one step over the same rows must give both the same loss and gradient
norm. Then each is tried on a quarter of the rows, at three sizes of batches grouped by length. For SFT,
mmdata is tried on all rows, and with packs too. Each is timed at its best, without loading the model.

For DPO a sample is a pair, and there are a quarter as many rows. mmdata's pass of the reference counts as
training, not as preparation. TRL cannot compute the reference ahead for rows with images.
"""

import argparse
import tempfile
from pathlib import Path

import transformers
from loading import MODEL
from trainers import (
    ALL_LAYERS,
    CUDA,
    Model,
    as_pairs,
    best_of,
    check_same_step,
    run_mmdata,
    run_trl,
    write_rows,
)


def compare(objective: str, model: Model, n_rows: int | None, epochs: int, folder: Path) -> None:
    is_dpo = objective == "dpo"
    rows = write_rows(folder, n_rows or (2048 if CUDA else 64) // (4 if is_dpo else 1))
    rows = as_pairs(rows) if is_dpo else rows
    check_same_step(model, rows[:2], folder / "check")
    few = (model, rows[: max(len(rows) // 4, 1)], folder / "trials")
    sizes = (16, 32, 64) if CUDA else (2, 4, 8)
    batches = [{"size": size // 2 if is_dpo else size} for size in sizes]
    packs = [] if is_dpo else [{"size": sizes[-1] // 4, "pack": 512}]
    their_choice = best_of(run_trl, "TRL", batches, *few)
    # A quarter of the rows makes so few packs that their time would be mostly noise.
    our_choice = best_of(run_mmdata, "mmdata", batches + packs, *((model, rows, few[2]) if packs else few))
    theirs = run_trl(model, rows, folder / "trl", epochs, **their_choice)
    ours = run_mmdata(model, rows, folder / "mmdata", epochs, **our_choice)
    print(f"\n| {objective}, {len(rows)} rows, {epochs} epochs | TRL | mmdata | ratio |\n|---|--:|--:|--:|")
    seconds = {
        "once prepared": (theirs.training, ours.training),
        "with preparation": (theirs.whole, ours.whole),
    }
    for label, pair in seconds.items():
        rates = [len(rows) * epochs / each for each in pair]
        print(f"| samples/s, {label} | {rates[0]:.2f} | {rates[1]:.2f} | {rates[1] / rates[0]:.1f} |")
    rest = ours.whole - ours.training - ours.tower
    print(f"\nOur seconds: {ours.tower:.1f} in the tower, {ours.training:.1f} training, {rest:.1f} else\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--objective", choices=["sft", "dpo"], help="by default both")
    parser.add_argument("--rows", type=int, help="for SFT, 64 on a CPU and 2048 on CUDA")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--all-linear", action="store_true", help="LoRA on all the decoder's linear layers")
    options = parser.parse_args()
    # The two are peft's default for this model.
    layers = ALL_LAYERS if options.all_linear else ["q_proj", "v_proj"]
    model = Model(options.model, {"do_image_splitting": False}, layers)
    transformers.PrinterCallback.on_log = lambda *_, **__: None
    for objective in [options.objective] if options.objective else ["sft", "dpo"]:
        with tempfile.TemporaryDirectory() as folder:
            compare(objective, model, options.rows, options.epochs, Path(folder))


if __name__ == "__main__":
    main()

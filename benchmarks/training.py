"""Samples a second of `mmdata train`, beside TRL's SFTTrainer on the same model, rows, LoRA and precision.

    python benchmarks/training.py [--rows N] [--epochs 3] [--model NAME] [--all-linear]

Both fine-tune SmolVLM on distinct photos without image splitting, in bf16 on CUDA and in float32 on a CPU,
with the loss on the answers. First, one step over the same rows must give both the same loss and gradient
norm. Then each is tried on a quarter of the rows, at three sizes of batches grouped by length and mmdata with
packs too, and timed at its best. Loading the model is left out of both.
"""

import argparse
import tempfile
from pathlib import Path

import transformers
from loading import MODEL
from trainers import ALL_LAYERS, CUDA, Model, best_of, check_same_step, run_mmdata, run_trl, write_rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=2048 if CUDA else 64)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--all-linear", action="store_true", help="LoRA on all the decoder's linear layers")
    options = parser.parse_args()
    # The two are peft's default for this model.
    layers = ALL_LAYERS if options.all_linear else ["q_proj", "v_proj"]
    model = Model(options.model, {"do_image_splitting": False}, layers)
    transformers.PrinterCallback.on_log = lambda *_, **__: None
    sizes = (16, 32, 64) if CUDA else (2, 4, 8)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        rows = write_rows(folder, options.rows)
        check_same_step(model, rows[:2], folder / "check")
        few = (model, rows[: max(len(rows) // 4, 1)], folder / "trials")
        batches = [{"size": size} for size in sizes]
        their_choice = best_of(run_trl, "TRL", batches, *few)
        pack = {"size": sizes[-1] // 4, "pack": 512}
        our_choice = best_of(run_mmdata, "mmdata", [*batches, pack], *few)
        theirs = run_trl(model, rows, folder / "trl", options.epochs, **their_choice)
        ours = run_mmdata(model, rows, folder / "mmdata", options.epochs, **our_choice)
    n_samples = options.rows * options.epochs
    print(f"\n| {options.rows} rows, {options.epochs} epochs | TRL | mmdata | ratio |\n|---|--:|--:|--:|")
    seconds = {
        "once prepared": (theirs.training, ours.training),
        "with preparation": (theirs.whole, ours.whole),
    }
    for label, pair in seconds.items():
        rates = [n_samples / each for each in pair]
        print(f"| samples/s, {label} | {rates[0]:.2f} | {rates[1]:.2f} | {rates[1] / rates[0]:.1f} |")
    rest = ours.whole - ours.training - ours.tower
    print(f"\nOur seconds: {ours.tower:.1f} in the tower, {ours.training:.1f} training, {rest:.1f} else")


if __name__ == "__main__":
    main()

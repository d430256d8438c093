"""Samples a second of `mmdata train`, beside TRL's SFTTrainer on the same model, rows, LoRA and precision.

    python benchmarks/training.py [--rows N] [--epochs 3] [--model NAME] [--all-linear]

Both fine-tune SmolVLM on distinct photos without image splitting, in bf16 on CUDA and in float32 on a CPU,
with the loss on the answers. First, one step over the same rows must give both the same loss and gradient
norm. Then each is tried on a quarter of the rows, at three sizes of batches grouped by length and mmdata with
packs too, and timed at its best. Loading the model is left out of both.
"""

import argparse
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import datasets
import numpy as np
import torch
import transformers
import trl
from loading import MODEL, write_photos
from peft import LoraConfig

from mmdata.config.config import Config
from mmdata.training import recipe

# peft's default for this model, which --all-linear widens to mmdata's.
LAYERS = ["q_proj", "v_proj"]
OTHER_LAYERS = ["k_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
LORA = {"r": 8, "lora_alpha": 16}
CUDA = torch.cuda.is_available()
SENTENCES = (
    "The picture shows soft patches of colour.",
    "They run into each other without sharp edges.",
    "A fine grain lies on top.",
    "No object can be made out.",
)


def write_rows(folder: Path, count: int) -> list[dict]:
    """Answers of one to four sentences, so that a batch has some padding."""
    rng = np.random.default_rng(0)
    return [
        row | {"output": " ".join(SENTENCES[: rng.integers(1, 5)])} for row in write_photos(folder, count)
    ]


def shared_arguments(folder: Path, size: int, epochs: int, grouped: bool) -> dict:
    return {
        "output_dir": str(folder / "run"),
        "per_device_train_batch_size": size,
        "train_sampling_strategy": "group_by_length" if grouped else "random",
        "remove_unused_columns": False,
        "num_train_epochs": epochs,
        "learning_rate": 1e-4,
        "bf16": CUDA,
        "use_cpu": not CUDA,
        "dataloader_num_workers": 4 if CUDA else 0,
        "dataloader_persistent_workers": CUDA,
        "dataloader_pin_memory": CUDA,
        "activation_checkpointing": False,
        "save_strategy": "no",
        "disable_tqdm": True,
        "logging_steps": 1000,
        "logging_first_step": True,
        "seed": 0,
    }


@contextmanager
def timing(owner, name: str, seconds: dict):
    """Add the time of each call of `owner.name` to `seconds[name]`."""
    function = getattr(owner, name)

    def timed(*arguments, **named):
        start = time.perf_counter()
        result = function(*arguments, **named)
        if CUDA:
            torch.cuda.synchronize()
        seconds[name] = seconds.get(name, 0) + time.perf_counter() - start
        return result

    with mock.patch.object(owner, name, timed):
        yield


def without_last_label(collate):
    """TRL also trains on the line break after the end of a turn, which a model never has to write."""

    def collated(examples):
        batch = collate(examples)
        batch["labels"][range(len(examples)), batch["attention_mask"].sum(dim=1) - 1] = -100
        return batch

    return collated


def run_trl(name: str, rows: list[dict], folder: Path, epochs: int, size: int) -> dict:
    processor = transformers.AutoProcessor.from_pretrained(name, do_image_splitting=False)
    model = transformers.AutoModelForImageTextToText.from_pretrained(
        name, dtype=torch.bfloat16 if CUDA else torch.float32
    )
    start = time.perf_counter()
    examples = [
        {
            "prompt": [{"role": "user", "content": row["input"]}],
            "completion": [{"role": "assistant", "content": row["output"]}],
            "images": [row["image"]],
            "length": len(processor.tokenizer.encode(row["input"] + row["output"])),
        }
        for row in rows
    ]
    dataset = datasets.Dataset.from_list(examples).cast_column("images", datasets.List(datasets.Image()))
    # A bare list of names would adapt the vision tower too, and double TRL's step.
    lora = LoraConfig(**LORA, target_modules=rf".*text_model.*\.({'|'.join(LAYERS)})", task_type="CAUSAL_LM")
    arguments = trl.SFTConfig(**shared_arguments(folder, size, epochs, grouped=True), max_length=None)
    transformers.set_seed(0)
    trainer = trl.SFTTrainer(
        model, arguments, train_dataset=dataset, processing_class=processor, peft_config=lora
    )
    trainer.data_collator = without_last_label(trainer.data_collator)
    seconds = {}
    with timing(trainer, "train", seconds):
        trainer.train()
    return {"train": seconds["train"], "all": time.perf_counter() - start, "log": trainer.state.log_history}


def run_mmdata(
    name: str, rows: list[dict], folder: Path, epochs: int, size: int, pack: int = 0, **keys
) -> dict:
    values = {
        "model": name,
        "transform": {"processor_kwargs": {"do_image_splitting": False}, "max_seq_len": pack or None},
        "dataset": {
            "_component_": "mmdata.multimodal_instruct_dataset",
            "source": rows,
            "packed": bool(pack),
        },
        "store": str(folder / "store"),
        "mesh_encoder": None,
        "lora": LORA | {"target_modules": LAYERS},
        "training": shared_arguments(folder, size, epochs, grouped=not pack),
    }
    seconds = {}
    with (
        timing(recipe, "build_transform", seconds),
        timing(recipe, "build_model", seconds),
        timing(recipe.TrainingData, "fit_to", seconds),
        timing(recipe.MeshTrainer, "train", seconds),
        timing(recipe, "train", whole := {}),
    ):
        log = recipe.train(Config.from_dict(values | keys)).log
    loading = seconds["build_transform"] + seconds["build_model"]
    return {
        "train": seconds["train"],
        "tower": seconds["fit_to"],
        "all": whole["train"] - loading,
        "log": log,
    }


def check_same_step(name: str, rows: list[dict], folder: Path) -> None:
    theirs = run_trl(name, rows, folder, 1, len(rows))["log"][0]
    ours = run_mmdata(name, rows, folder, 1, 1, pack=2048)["log"][0]
    print({key: (theirs[key], ours[key]) for key in ("loss", "grad_norm")})
    for key in ("loss", "grad_norm"):
        np.testing.assert_allclose(ours[key], theirs[key], rtol=3e-2 if CUDA else 1e-3, err_msg=key)


def best_of(run, label: str, choices: list[dict], name: str, rows: list[dict], folder: Path) -> dict:
    rates = [len(rows) / run(name, rows, folder, 1, **choice)["train"] for choice in choices]
    for choice, rate in zip(choices, rates, strict=True):
        print(f"{label} with {choice}: {rate:.2f} samples/s", flush=True)
    return choices[int(np.argmax(rates))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=2048 if CUDA else 64)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--all-linear", action="store_true", help="LoRA on all the decoder's linear layers")
    options = parser.parse_args()
    LAYERS.extend(OTHER_LAYERS if options.all_linear else ())
    transformers.PrinterCallback.on_log = lambda *_, **__: None
    sizes = (16, 32, 64) if CUDA else (2, 4, 8)
    with tempfile.TemporaryDirectory() as temporary:
        folder, name = Path(temporary), options.model
        rows = write_rows(folder, options.rows)
        check_same_step(name, rows[:2], folder / "check")
        few = (name, rows[: max(len(rows) // 4, 1)], folder / "trials")
        batches = [{"size": size} for size in sizes]
        their_choice = best_of(run_trl, "TRL", batches, *few)
        pack = {"size": sizes[-1] // 4, "pack": 512}
        our_choice = best_of(run_mmdata, "mmdata", [*batches, pack], *few)
        theirs = run_trl(name, rows, folder / "trl", options.epochs, **their_choice)
        ours = run_mmdata(name, rows, folder / "mmdata", options.epochs, **our_choice)
    n_samples = options.rows * options.epochs
    print(f"\n| {options.rows} rows, {options.epochs} epochs | TRL | mmdata | ratio |\n|---|--:|--:|--:|")
    for label, key in (("once prepared", "train"), ("with preparation", "all")):
        rates = n_samples / theirs[key], n_samples / ours[key]
        print(f"| samples/s, {label} | {rates[0]:.2f} | {rates[1]:.2f} | {rates[1] / rates[0]:.1f} |")
    rest = ours["all"] - ours["train"] - ours["tower"]
    print(f"\nOur seconds: {ours['tower']:.1f} in the tower, {ours['train']:.1f} training, {rest:.1f} else")


if __name__ == "__main__":
    main()

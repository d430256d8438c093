"""The same LoRA run in `mmdata train` and in TRL's SFTTrainer or DPOTrainer, for training.py and gpu.py."""

import gc
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import datasets
import numpy as np
import torch
import transformers
from loading import write_photos
from peft import LoraConfig

from mmdata.config.config import Config
from mmdata.training import recipe

ALL_LAYERS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
LORA = {"r": 8, "lora_alpha": 16}
CUDA = torch.cuda.is_available()
SENTENCES = (
    "The picture shows soft patches of colour.",
    "They run into each other without sharp edges.",
    "A fine grain lies on top.",
    "No object can be made out.",
)


@dataclass
class Model:
    name: str
    processor_kwargs: dict
    lora_layers: list[str]


@dataclass
class Timing:
    """Seconds, without loading the model. `waiting` is the part of `training` in which a batch is fetched."""

    whole: float
    training: float
    waiting: float
    tower: float
    peak_bytes: int | None
    log: list[dict]


def write_rows(folder: Path, count: int) -> list[dict]:
    """Answers of one to four sentences, so that a batch has some padding."""
    rng = np.random.default_rng(0)
    return [
        row | {"output": " ".join(SENTENCES[: rng.integers(1, 5)])} for row in write_photos(folder, count)
    ]


def as_pairs(rows: list[dict]) -> list[dict]:
    """Each rejected answer has the chosen one's number of sentences, from the other end."""
    return [
        {
            "prompt": row["input"],
            "image": row["image"],
            "chosen": row["output"],
            "rejected": " ".join(SENTENCES[::-1][: row["output"].count(".")]),
        }
        for row in rows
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
        "dataloader_num_workers": 8 if CUDA else 0,
        "dataloader_persistent_workers": CUDA,
        "dataloader_pin_memory": CUDA,
        "accelerator_config": {"non_blocking": CUDA},
        "activation_checkpointing": False,
        "save_strategy": "no",
        "disable_tqdm": True,
        "logging_steps": 1000,
        "logging_first_step": True,
        "logging_nan_inf_filter": False,
        "seed": 0,
    }


@contextmanager
def timing(owner, name: str, seconds: dict, on_device: bool = True):
    """Add the time of each call of `owner.name` to `seconds[name]`."""
    function = getattr(owner, name)

    def timed(*arguments, **named):
        start = time.perf_counter()
        result = function(*arguments, **named)
        if CUDA and on_device:
            torch.cuda.synchronize()
        seconds[name] = seconds.get(name, 0) + time.perf_counter() - start
        return result

    with mock.patch.object(owner, name, timed):
        yield


def watch_memory() -> Callable[[], int | None]:
    """Return a function that gives the most device memory that tensors have taken from now on."""
    if not CUDA:
        return lambda: None
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    return lambda: torch.cuda.max_memory_allocated() - before


def without_last_label(collate):
    """TRL also trains on the line break after the end of a turn, which a model never has to write."""

    def collated(examples):
        batch = collate(examples)
        last = range(len(batch["input_ids"])), batch["attention_mask"].sum(dim=1) - 1
        key, ignored = ("labels", -100) if "labels" in batch else ("completion_mask", 0)
        batch[key][last] = ignored
        return batch

    return collated


def trl_example(row: dict, tokenizer) -> dict:
    answers = {key: row[key] for key in ("chosen", "rejected") if key in row} or {"completion": row["output"]}
    prompt = row.get("prompt") or row["input"]
    return {
        "prompt": [{"role": "user", "content": prompt}],
        **{key: [{"role": "assistant", "content": text}] for key, text in answers.items()},
        "images": [row["image"]],
        "length": len(tokenizer.encode(prompt + "".join(answers.values()))),
    }


def run_trl(model: Model, rows: list[dict], folder: Path, epochs: int, size: int) -> Timing:
    import trl

    peak = watch_memory()
    processor = transformers.AutoProcessor.from_pretrained(model.name, **model.processor_kwargs)
    stock = transformers.AutoModelForImageTextToText.from_pretrained(
        model.name, dtype=torch.bfloat16 if CUDA else torch.float32
    )
    start = time.perf_counter()
    examples = [trl_example(row, processor.tokenizer) for row in rows]
    dataset = datasets.Dataset.from_list(examples).cast_column("images", datasets.List(datasets.Image()))
    # A bare list of names would adapt the vision tower too, and double TRL's step.
    layers = rf".*(text|language)_model.*\.({'|'.join(model.lora_layers)})"
    lora = LoraConfig(**LORA, target_modules=layers, task_type="CAUSAL_LM")
    config, trainer_class = (
        (trl.DPOConfig, trl.DPOTrainer) if "chosen" in rows[0] else (trl.SFTConfig, trl.SFTTrainer)
    )
    arguments = config(**shared_arguments(folder, size, epochs, grouped=True), max_length=None)
    transformers.set_seed(0)
    trainer = trainer_class(
        stock, args=arguments, train_dataset=dataset, processing_class=processor, peft_config=lora
    )
    trainer.data_collator = without_last_label(trainer.data_collator)
    seconds = {}
    with timing(trainer, "train", seconds), timing(trainer, "get_batch_samples", seconds, on_device=False):
        trainer.train()
    whole, log = time.perf_counter() - start, trainer.state.log_history
    return Timing(whole, seconds["train"], seconds["get_batch_samples"], 0, peak(), log)


def run_mmdata(
    model: Model, rows: list[dict], folder: Path, epochs: int, size: int, pack: int = 0, **keys
) -> Timing:
    if is_dpo := "chosen" in rows[0]:
        dataset = {"_component_": "mmdata.preference_dataset"}
    else:
        dataset = {"_component_": "mmdata.multimodal_instruct_dataset", "packed": bool(pack)}
    values = {
        "model": model.name,
        "objective": "dpo" if is_dpo else "sft",
        "transform": {"processor_kwargs": model.processor_kwargs, "max_seq_len": pack or None},
        "dataset": dataset | {"source": rows},
        "store": str(folder / "store"),
        "mesh_encoder": None,
        "lora": LORA | {"target_modules": model.lora_layers},
        "training": shared_arguments(folder, size, epochs, grouped=not pack),
    }
    peak, seconds = watch_memory(), {}
    with (
        timing(recipe, "with_transform_of_stores", seconds),
        timing(recipe, "build_model", seconds),
        timing(recipe.TrainingData, "fit_to", seconds),
        timing(recipe.MeshTrainer, "train", seconds),
        timing(recipe.MeshTrainer, "get_batch_samples", seconds, on_device=False),
        timing(recipe, "train", outer := {}),
    ):
        log = recipe.train(Config.from_dict(values | keys)).log
    whole = outer["train"] - seconds["with_transform_of_stores"] - seconds["build_model"]
    return Timing(whole, seconds["train"], seconds["get_batch_samples"], seconds["fit_to"], peak(), log)


def check_same_step(model: Model, rows: list[dict], folder: Path) -> None:
    theirs = run_trl(model, rows, folder, 1, len(rows)).log[0]
    batch = {"size": len(rows)} if "chosen" in rows[0] else {"size": 1, "pack": 2048}
    ours = run_mmdata(model, rows, folder, 1, **batch).log[0]
    print({key: (theirs[key], ours[key]) for key in ("loss", "grad_norm")})
    for key in ("loss", "grad_norm"):
        np.testing.assert_allclose(ours[key], theirs[key], rtol=3e-2 if CUDA else 1e-3, err_msg=key)


def best_of(run, label: str, choices: list[dict], model: Model, rows: list[dict], folder: Path) -> dict:
    rates = []
    for choice in choices:
        try:
            rates.append(len(rows) / run(model, rows, folder, 1, **choice).training)
        except torch.OutOfMemoryError:
            rates.append(0)
        print(f"{label} with {choice}: {rates[-1]:.2f} samples/s", flush=True)
    return choices[int(np.argmax(rates))]

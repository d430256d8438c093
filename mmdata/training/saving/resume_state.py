"""What a checkpoint holds beside the weights, in the files that transformers' Trainer also writes."""

import random
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from accelerate.utils import load_fsdp_optimizer, save_fsdp_optimizer
from torch.optim.lr_scheduler import LambdaLR
from transformers import Trainer, TrainerCallback, TrainerState
from transformers.trainer_callback import ExportableState
from transformers.trainer_pt_utils import safe_globals

from mmdata.errors import DataError

STATE_FILE = "trainer_state.json"
# The rest of the state follows from this run's arguments.
_PROGRESS = (
    *("global_step", "epoch", "log_history", "total_flos", "num_input_tokens_seen"),
    *("best_metric", "best_global_step"),
)


def save_optimizer(trainer: Trainer, folder: Path) -> None:
    """Save the optimizer, its schedule and fp16's scaler. Every rank must call it."""
    accelerator = trainer.accelerator
    if trainer.is_fsdp_enabled:
        plugin = accelerator.state.fsdp_plugin
        save_fsdp_optimizer(plugin, accelerator, trainer.optimizer, trainer.model, str(folder))
    if accelerator.is_main_process:
        for name, holder in _holders(trainer).items():
            _save(holder.state_dict(), folder / name)


def load_optimizer(trainer: Trainer, folder: Path) -> None:
    if ("lr_lambdas" in _load(folder / "scheduler.pt")) != isinstance(trainer.lr_scheduler, LambdaLR):
        reason = "a schedule that follows a score and one that follows the steps cannot replace each other"
        raise DataError(f"keep training.lr_scheduler_type to resume: {reason}", file=folder)
    accelerator = trainer.accelerator
    if trainer.is_fsdp_enabled:
        plugin, optimizer = accelerator.state.fsdp_plugin, cast(Any, trainer.optimizer)
        optimizer.train()  # Loading takes an empty step, which a schedule-free optimizer refuses otherwise.
        load_fsdp_optimizer(plugin, accelerator, trainer.optimizer, trainer.model, str(folder))
    for name, holder in _holders(trainer).items():
        # A run that did not use fp16 has no scaler.
        if name != "scaler.pt" or (folder / name).exists():
            holder.load_state_dict(_load(folder / name))
    # Compute the rate again. The saved one is the old schedule's, and is zero if that had ended.
    if isinstance(schedule := trainer.lr_scheduler, LambdaLR):
        schedule.last_epoch -= 1
        with warnings.catch_warnings(action="ignore"):
            schedule.step()


def _holders(trainer: Trainer) -> dict[str, Any]:
    holders = {
        "optimizer.pt": None if trainer.is_fsdp_enabled else trainer.optimizer,
        "scheduler.pt": trainer.lr_scheduler,
        "scaler.pt": trainer.accelerator.scaler,
    }
    return {name: holder for name, holder in holders.items() if holder is not None}


def save_generators(trainer: Trainer, folder: Path) -> None:
    states = {"python": random.getstate(), "numpy": np.random.get_state(), "cpu": torch.get_rng_state()}
    if trainer.args.device.type == "cuda":
        states["cuda"] = torch.cuda.get_rng_state(trainer.args.device)
    _save(states, folder / _generators_file(trainer))


def load_generators(trainer: Trainer, folder: Path) -> None:
    # A run with another number of processes has no file for this one.
    if not (file := folder / _generators_file(trainer)).exists():
        return
    states, device = _load(file), trainer.args.device
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    torch.set_rng_state(states["cpu"])
    if device.type == "cuda" and (state := states.get("cuda")) is not None:
        # Trainer's own file holds the states of all devices.
        torch.cuda.set_rng_state(state[device.index] if isinstance(state, list) else state, device)


def _generators_file(trainer: Trainer) -> str:
    return "rng_state.pth" if trainer.args.world_size == 1 else f"rng_state_{trainer.args.process_index}.pth"


def restore_progress(saved: TrainerState, state: TrainerState, callbacks: Sequence[TrainerCallback]) -> None:
    """Copy the step, the log and the callbacks' counters. Their settings stay those of this run."""
    for name in _PROGRESS:
        setattr(state, name, getattr(saved, name))
    for name, entries in (saved.stateful_callbacks or {}).items():  # type: ignore[union-attr]
        own = [
            each for each in callbacks if isinstance(each, ExportableState) and type(each).__name__ == name
        ]
        # For several callbacks of one class, Trainer appends to a list at each save.
        newest = entries[-len(own) :] if isinstance(entries, list) else [entries]
        for callback, entry in zip(own, newest, strict=False):
            for key, value in entry.get("attributes", {}).items():
                setattr(callback, key, value)


def _save(state: Any, file: Path) -> None:
    # Given a name, torch hides the system's reason for a failed write.
    with file.open("wb") as stream:
        torch.save(state, stream)


def _load(file: Path) -> Any:
    with safe_globals():
        return torch.load(file, map_location="cpu", weights_only=True)

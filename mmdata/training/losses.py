"""Logging each step's loss, and stopping the run before a NaN or an infinity spoils the weights."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean

import torch
from accelerate import Accelerator
from torch import Tensor, nn

from mmdata.errors import DataError
from mmdata.ranks import Ranks
from mmdata.reprs import listed
from mmdata.training.sharding import local_part

_ROWS_SHOWN = 16
# fp16's scaler skips a step whose gradients overflow, and halves its scale, which starts at 2**16.
# A run stops after this many steps in a row whose loss, or whose gradient, is not finite.
_FP16_BAD_STEPS = {"loss": 3, "gradient": 32}


class NonFiniteError(DataError):
    """Training met a NaN or an infinity, and stopped before it reached a saved weight."""


class StepLosses:
    """Adds up the objective's sums over a step's batches and all ranks.

    Args:
        describe: Names the row of an item, given its index.
    """

    def __init__(self, accelerator: Accelerator, ranks: Ranks, describe: Callable[[int], str]) -> None:
        self._accelerator, self._ranks, self._describe = accelerator, ranks, describe
        self._batches: list[tuple[Sequence[int], dict[str, Tensor]]] = []
        self._means: list[dict[str, float]] = []
        self._n_bad_steps = dict.fromkeys(_FP16_BAD_STEPS, 0)

    def add(self, indices: Sequence[int], sums: Mapping[str, Tensor]) -> None:
        self._batches.append((indices, {name: each.detach() for name, each in sums.items()}))

    def finish_step(self, step: int, count: Tensor, model: nn.Module) -> None:
        """Record the step's means, or raise on all ranks if the optimizer would spoil the weights."""
        names = list(self._batches[0][1])
        sums = torch.stack([torch.stack(list(each.values())) for _, each in self._batches]).sum(dim=0)
        norm = _norm(each.grad for each in model.parameters() if each.grad is not None)
        totals = self._accelerator.reduce(torch.cat([sums / count, norm.to(sums)[None]]), "sum").tolist()
        means = dict(zip(names, totals, strict=False))
        for kind, value in (("loss", means["loss"]), ("gradient", totals[-1])):
            self._n_bad_steps[kind] = 0 if math.isfinite(value) else self._n_bad_steps[kind] + 1
        self._check(step)
        if math.isfinite(means["loss"]):
            self._means.append(means)
        self._batches = []

    def _check(self, step: int) -> None:
        is_fp16 = self._accelerator.scaler is not None
        for kind, n_steps in self._n_bad_steps.items():
            if n_steps >= (_FP16_BAD_STEPS[kind] if is_fp16 else 1):
                steps = f"steps {step - n_steps + 1} to {step}" if n_steps > 1 else f"step {step}"
                advice = "use bf16" if is_fp16 else "lower the learning rate"
                raise NonFiniteError(
                    f"the {kind} is not finite at {steps}, on {self._rows()}. "
                    f"Check those rows with mmdata inspect, or {advice}"
                )
        if self._n_bad_steps["loss"]:
            warnings.warn(f"step {step} is skipped: its loss is not finite, on {self._rows()}", stacklevel=1)

    def _rows(self) -> str:
        """Name the rows of the batches whose loss is not finite, or else all the step's rows."""
        own = [(indices, bool(sums["loss"].isfinite())) for indices, sums in self._batches]
        batches = [batch for of_rank in self._ranks.gather(own) for batch in of_rank]
        suspects = [indices for indices, is_finite in batches if not is_finite] or [i for i, _ in batches]
        return listed(map(self._describe, sorted(i for indices in suspects for i in indices)), _ROWS_SHOWN)

    def report(self) -> dict[str, float]:
        """Return the means over the steps since the last report. It is empty if all were skipped."""
        steps, self._means = self._means, []
        return {name: fmean(step[name] for step in steps) for name in (steps[0] if steps else ())}


def check_weights(model: nn.Module, step: int) -> None:
    """Refuse to save this rank's weights if the last update made them overflow."""
    if not _norm(each for each in model.parameters() if each.requires_grad).isfinite():
        raise NonFiniteError(f"the weights are not finite after step {step}. Lower the learning rate")


@torch.no_grad()
def _norm(tensors: Iterable[Tensor]) -> Tensor:
    return nn.utils.get_total_norm([local_part(each) for each in tensors])


def mean_loss(log: Sequence[Mapping[str, float]]) -> float:
    """Return the mean loss over all steps of a log, whose entries may be any number of steps apart."""
    entries = [entry for entry in log if "loss" in entry]
    steps = [0, *(entry["step"] for entry in entries)]
    total = sum(entry["loss"] * (entry["step"] - last) for entry, last in zip(entries, steps, strict=False))
    return total / steps[-1] if entries else math.nan

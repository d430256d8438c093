"""Direct preference optimisation."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from mmdata.batching.collator import PreferenceCollator
from mmdata.errors import Code, DataError
from mmdata.evaluation.totals import name_in_set
from mmdata.models.encoders.patch_encoder import PatchBackbone
from mmdata.models.model import MeshLanguageModel
from mmdata.training.data.batches import INDICES
from mmdata.training.objectives.objective import Batch, Objective, Setup
from mmdata.training.objectives.reference import FrozenReference, StoredReference, pair_log_probs

if TYPE_CHECKING:
    from mmdata.evaluation.held_out_sets import HeldOutSets

_REFERENCE = "reference_log_probs"
_SCORES = ("loss", "reward_margin", "reward_accuracy")


@dataclass
class DPO(Objective):
    """Makes each pair's chosen answer more probable than its rejected one, relative to the run's start.

    Args:
        beta: The higher it is, the closer the model stays to its start.
        disable_dropout: Train without dropout. The reference has none, so it would add noise to each margin.
    """

    beta: float = 0.1
    disable_dropout: bool = True

    collator_class = PreferenceCollator

    def __post_init__(self) -> None:
        if not 0 < self.beta < float("inf"):
            raise DataError(f"objective.beta must be above 0, not {self.beta}", code=Code.BAD_CONFIG)

    def start(self, setup: Setup) -> None:
        self._setup = setup
        if self.disable_dropout:
            _disable_dropout(setup.model)
        self._reference = StoredReference(setup) if setup.is_fixed else FrozenReference(setup)
        self._held_out_reference = self._held_out_log_probs()

    def count(self, batch: Batch) -> int:
        return len(batch[INDICES])

    def begin_step(self, batches: Sequence[Batch]) -> None:
        for batch, log_probs in zip(batches, self._reference.log_probs(batches), strict=True):
            batch[_REFERENCE] = log_probs

    def sums(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        # The reference normalizes by its running statistics, so a batch's own would add noise too.
        for module in model.modules() if self.disable_dropout else ():
            if isinstance(module, nn.BatchNorm1d | PatchBackbone):
                module.eval()
        return self._sums(pair_log_probs(model, batch), batch[_REFERENCE])

    def _sums(self, log_probs: Tensor, reference: Tensor) -> dict[str, Tensor]:
        chosen, rejected = (self.beta * (log_probs - reference)).unbind(dim=1)
        margins = chosen - rejected
        values = (-nn.functional.logsigmoid(margins), margins, (margins > 0).float())
        return {name: each.sum() for name, each in zip(_SCORES, values, strict=True)}

    def save(self, checkpoint: Path) -> None:
        self._reference.save(checkpoint)

    def score_names(self, held_out: "HeldOutSets") -> list[str]:
        sets = {"", *held_out.datasets} if held_out.has_pairs else ()
        return [name_in_set(name, score) for name in sets for score in _SCORES]

    def scores(self) -> dict[str, float]:
        sets = {
            name: (each, self._held_out_reference[name]) for name, each in self._held_out_log_probs().items()
        }
        if sets:
            log_probs, references = zip(*sets.values(), strict=True)
            sets[""] = torch.cat(log_probs), torch.cat(references)
        return {
            name_in_set(name, score): float(total) / len(log_probs)
            for name, (log_probs, reference) in sets.items()
            for score, total in self._sums(log_probs, reference).items()
        }

    def _held_out_log_probs(self) -> dict[str, Tensor]:
        held_out = self._setup.held_out
        if held_out is None or not held_out.has_pairs:
            return {}
        return held_out.pair_log_probs(self._setup.model, ranks=self._setup.held_out_ranks)


def _disable_dropout(model: MeshLanguageModel) -> None:
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0
    if model.language_model.config.get_text_config().to_dict().get("attention_dropout"):
        advice = "set attention_dropout to 0 in model_kwargs"
        warnings.warn(f"the model's attention dropout adds noise to each margin: {advice}", stacklevel=1)

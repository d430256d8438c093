"""Supervised fine-tuning."""

from dataclasses import dataclass

from torch import Tensor, nn

from mmdata.batching.collator import Collator, count_trained
from mmdata.training.objectives.objective import Batch, Objective, Setup


@dataclass
class SFT(Objective):
    """The default objective: the mean cross-entropy over the trained tokens of a step."""

    collator_class = Collator

    def start(self, setup: Setup) -> None:
        self._label_smoothing = setup.label_smoothing

    def count(self, batch: Batch) -> int:
        return count_trained(batch)

    def sums(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        return {"loss": model(**batch, num_items_in_batch=1, smoothing=self._label_smoothing)["loss"]}

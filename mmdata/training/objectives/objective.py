"""What the trainer asks of an objective."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from torch import Tensor, nn

from mmdata.batching.collator import Collator
from mmdata.models.model import MeshLanguageModel
from mmdata.ranks import Ranks

if TYPE_CHECKING:
    from mmdata.evaluation.held_out_sets import HeldOutSets
    from mmdata.training.data.batches import TrainingLoader

Batch = dict[str, Any]


@dataclass(frozen=True)
class Setup:
    """A run before its first step. The model has its initial weights, even in a resumed run.

    Attributes:
        on_device: Turns a batch of the loader into what the model takes.
        is_fixed: Whether each sample is the same in every epoch.
        samples_digest: Changes with any sample. Only stored samples have one.
        checkpoint: The folder that the run resumes from.
        held_out_ranks: The ranks that share the held-out rows, or None if each must run them all.
    """

    model: MeshLanguageModel
    loader: "TrainingLoader"
    on_device: Callable[[Batch], Batch]
    is_fixed: bool
    samples_digest: str | None
    n_steps: int
    label_smoothing: float
    checkpoint: Path | None
    ranks: Ranks
    held_out: "HeldOutSets | None"
    held_out_ranks: Ranks | None


class Objective(ABC):
    """Gives sums over a batch. The trainer divides them by the count of a whole step, over all ranks."""

    collator_class: ClassVar[type[Collator]]
    # If False, the pretrained model is frozen and gets no adapter, and held-out rows get only `scores`.
    runs_language_model: ClassVar[bool] = True

    @abstractmethod
    def count(self, batch: Batch) -> int:
        """Count what the loss is a mean over."""

    @abstractmethod
    def sums(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """Return the summed "loss", and the sums of whatever else is logged."""

    def start(self, setup: Setup) -> None:  # noqa: B027
        """Get ready for a run. All ranks call it."""

    def begin_step(self, batches: Sequence[Batch]) -> None:  # noqa: B027
        """Add to a step's batches what `sums` needs, before any of them has given gradients."""

    def save(self, checkpoint: Path) -> None:  # noqa: B027
        """Write what `start` need not compute again in a resumed run."""

    def score_names(self, held_out: "HeldOutSets") -> Sequence[str]:
        """List the keys that `scores` will give."""
        return ()

    def scores(self) -> Mapping[str, float]:
        """Score the held-out rows, beyond what any evaluation does. All ranks call it."""
        return {}

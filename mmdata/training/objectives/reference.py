"""The log-probabilities of preference pairs under the model that a run began with."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from mmdata.models.model import MeshLanguageModel, reshard
from mmdata.progress import progress
from mmdata.training.batches import INDICES
from mmdata.training.objectives.objective import Batch, Setup

_FILE = "reference.pt"


def pair_log_probs(model: nn.Module, batch: Batch) -> Tensor:
    """Return the chosen and the rejected answer's log-probability, as a row for each pair."""
    log_probs: Tensor = model(**batch, by_row=True)["log_probs"]
    # A rank without samples has a filler, which has no index.
    return log_probs.view(2, -1).T[: len(batch[INDICES])]


class StoredReference:
    """For samples that never change: computed once, for the pairs that the run will reach."""

    def __init__(self, setup: Setup) -> None:
        loader = setup.loader
        self._values = torch.full((len(loader.items), 2), torch.nan)
        if setup.checkpoint is not None and (file := setup.checkpoint / _FILE).exists():
            self._values = torch.load(file, weights_only=True)
        is_missing = self._values[:, 0].isnan().tolist()
        missing = [index for index in loader.batches.reached(setup.n_steps) if is_missing[index]]
        own = missing[setup.ranks.index :: setup.ranks.count]
        with progress("Running the reference on pairs", len(own)) as advance, _inference(setup.model):
            for batch in loader.over(missing):
                self._values[batch[INDICES]] = pair_log_probs(setup.model, setup.on_device(batch)).cpu()
                advance(len(batch[INDICES]))
        for indices, values in setup.ranks.gather((own, self._values[own])):
            self._values[indices] = values

    def log_probs(self, batches: Iterable[Batch]) -> list[Tensor]:
        return [self._values[batch[INDICES]] for batch in batches]

    def save(self, checkpoint: Path) -> None:
        torch.save(self._values, checkpoint / _FILE)


class FrozenReference:
    """For samples that are drawn anew: keeps a copy of the weights that train, and swaps it in each step."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._other = [each.detach().clone() for each in _changing_tensors(setup.model)]

    def log_probs(self, batches: Sequence[Batch]) -> list[Tensor]:
        model = self._setup.model
        self._swap()
        try:
            with _inference(model):
                return [pair_log_probs(model, self._setup.on_device(batch)) for batch in batches]
        finally:
            self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        for own, other in zip(_changing_tensors(self._setup.model), self._other, strict=True):
            held = own.clone()
            own.copy_(other)
            other.copy_(held)

    def save(self, checkpoint: Path) -> None:
        """Write nothing, since a resumed run builds the model that it began with again."""


def _changing_tensors(model: MeshLanguageModel) -> list[Tensor]:
    # An encoder's buffers may hold running statistics.
    buffers = () if model.mesh_encoder is None else model.mesh_encoder.buffers()
    return [*(each for each in model.parameters() if each.requires_grad), *buffers]


@contextmanager
def _inference(model: nn.Module) -> Iterator[None]:
    """Trainer turns training mode on again in each step."""
    model.eval()
    with torch.no_grad():
        yield
    reshard(model)

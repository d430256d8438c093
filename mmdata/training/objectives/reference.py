"""The log-probabilities of preference pairs under the model that a run began with."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from mmdata.errors import Code, DataError
from mmdata.models.model import MeshLanguageModel
from mmdata.progress import progress
from mmdata.training.data.batches import INDICES
from mmdata.training.objectives.objective import Batch, Setup
from mmdata.training.sharding import reshard

_FILE = "reference.pt"


def pair_log_probs(model: nn.Module, batch: Batch) -> Tensor:
    """Return the chosen and the rejected answer's log-probability, as a row for each pair."""
    log_probs: Tensor = model(**batch, by_row=True, cache_features=False)["log_probs"]
    # A rank without samples has a filler, which has no index.
    return log_probs.view(2, -1).T[: len(batch[INDICES])]


class StoredReference:
    """For samples that never change: computed once, for the pairs that the run will reach."""

    def __init__(self, setup: Setup) -> None:
        loader = setup.loader
        self._values = torch.full((len(loader.items), 2), torch.nan)
        self._samples_digest = setup.samples_digest
        if setup.checkpoint is not None and (file := setup.checkpoint / _FILE).exists():
            saved = torch.load(file, weights_only=True)
            # Without a digest, a row may have been edited unnoticed, so the saved values are not trusted.
            if self._samples_digest is not None and saved["samples_digest"] == self._samples_digest:
                self._values = saved["log_probs"]
        is_missing = self._values[:, 0].isnan().tolist()
        missing = [index for index in loader.batches.reached(setup.n_steps) if is_missing[index]]
        own = missing[setup.ranks.index :: setup.ranks.count]
        with progress("Running the reference on pairs", len(own)) as advance, _inference(setup.model):
            for batch in loader.over(missing):
                self._values[batch[INDICES]] = pair_log_probs(setup.model, setup.on_device(batch)).cpu()
                advance(len(batch[INDICES]))
        for indices, values in setup.ranks.gather((own, self._values[own])):
            self._values[indices] = values
        _check_sides_differ(self._values)

    def log_probs(self, batches: Iterable[Batch]) -> list[Tensor]:
        return [self._values[batch[INDICES]] for batch in batches]

    def save(self, checkpoint: Path) -> None:
        torch.save({"log_probs": self._values, "samples_digest": self._samples_digest}, checkpoint / _FILE)


class FrozenReference:
    """For random samples: keeps a copy of the initial trainable weights, and swaps it in at each step."""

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


def _check_sides_differ(log_probs: Tensor) -> None:
    n_known, n_equal = int(log_probs[:, 0].isfinite().sum()), int((log_probs[:, 0] == log_probs[:, 1]).sum())
    reason = "the same tokens on both sides, as after a cut by max_seq_len, and so teach nothing"
    if n_equal == n_known > 0:
        raise DataError(f"all pairs have {reason}", code=Code.EQUAL_ANSWERS)
    if n_equal:
        warnings.warn(f"{n_equal} of {n_known} pairs have {reason}", stacklevel=1)


def _changing_tensors(model: MeshLanguageModel) -> list[Tensor]:
    # An encoder's buffers may hold running statistics.
    buffers = () if model.mesh_encoder is None else model.mesh_encoder.buffers()
    return [*(each for each in model.parameters() if each.requires_grad), *buffers]


@contextmanager
def _inference(model: nn.Module) -> Iterator[None]:
    """Leaves the model in eval mode, since Trainer turns training mode on again in each step."""
    model.eval()
    with torch.no_grad():
        yield
    reshard(model)

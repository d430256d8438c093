"""Teaching a mesh encoder the language model's embeddings of the answers, without running that model."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mmdata.batching.collator import Collator
from mmdata.errors import Code, DataError
from mmdata.messages.masks import IGNORE_INDEX
from mmdata.training.data.batches import INDICES
from mmdata.training.objectives.objective import Batch, Objective, Setup

_TARGETS, _CANDIDATES = "align_targets", "candidate_ids"
# So many tokens from all over the vocabulary give the embeddings' scale, and rivals to a step of one answer.
_N_BACKGROUND = 128


@dataclass
class Align(Objective):
    """Moves each of a mesh's embeddings to a token of its answer, and away from the step's other answers.

    The first embedding takes the answer's first token, and so on. Spare embeddings take the last token, and
    a longer answer is cut into equal runs, one for each embedding. The loss is the squared distance to the
    token, plus the cross-entropy of picking it, by distance, among the tokens of all the step's answers.

    Args:
        temperature: Divides the squared distances, in units of the embeddings' variance, to give logits.
    """

    temperature: float = 0.2

    collator_class = Collator
    trains_language_model = False

    def __post_init__(self) -> None:
        if not 0 < self.temperature < float("inf"):
            reason = f"objective.temperature must be above 0, not {self.temperature}"
            raise DataError(reason, code=Code.BAD_CONFIG)

    def start(self, setup: Setup) -> None:
        self._setup, self._has_warned = setup, False
        n_ids = setup.model.language_model.get_input_embeddings().weight.shape[0]
        self._background = torch.linspace(0, n_ids - 1, _N_BACKGROUND).long().unique()

    def count(self, batch: Batch) -> int:
        return len(batch[_TARGETS].places.unique())

    def begin_step(self, batches: Sequence[Batch]) -> None:
        for batch in batches:
            batch[_TARGETS] = _targets(batch, self._setup.model.encoder_sizes.n_tokens)
            if batch[_TARGETS].n_rows < len(batch[INDICES]) and not self._has_warned:
                self._has_warned = True
                warnings.warn(
                    "`objective: align` learns nothing from rows without a mesh and an answer", stacklevel=1
                )
        # The same rivals for all batches and ranks, so that the loss does not depend on the step's split.
        ids = torch.cat(self._setup.ranks.gather(torch.cat([batch[_TARGETS].ids for batch in batches])))
        for batch in batches:
            batch[_CANDIDATES] = torch.cat([ids, self._background]).unique()

    def sums(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        candidates = batch[_CANDIDATES]
        places, ids, weights = (each.to(candidates.device) for each in batch[_TARGETS][:3])
        meshes, words = model(**batch, embed_ids=candidates).values()
        with torch.autocast(candidates.device.type, enabled=False):
            background = words[torch.searchsorted(candidates, self._background.to(candidates.device))]
            distances = _squared_distances(meshes, words)[places] / background.var(dim=0).sum()
        right = torch.searchsorted(candidates, ids)
        losses = distances.gather(1, right[:, None])[:, 0] + nn.functional.cross_entropy(
            -distances / self.temperature,
            right,
            reduction="none",
            label_smoothing=self._setup.label_smoothing,
        )
        return {
            "loss": (losses * weights).sum(),
            "token_accuracy": (weights * (distances.argmin(1) == right)).sum(),
        }


def _squared_distances(rows: Tensor, columns: Tensor) -> Tensor:
    return rows.square().sum(1, keepdim=True) - 2 * rows @ columns.T + columns.square().sum(1)


class _Targets(NamedTuple):
    """Pairs of a mesh embedding's place and a token's id. The weights of one place add up to 1."""

    places: Tensor
    ids: Tensor
    weights: Tensor
    n_rows: int


def _targets(batch: Batch, n_tokens: int) -> _Targets:
    """Pair the embeddings of each mesh with the first answer after it."""
    places, ids, rows = list[int](), list[int](), set[int]()
    starts = batch["mesh_token_mask"].nonzero()[::n_tokens].tolist() if "mesh_token_mask" in batch else []
    for mesh, (row, start) in enumerate(starts):
        later = dropwhile(IGNORE_INDEX.__eq__, batch["labels"][row, start:].tolist())
        if answer := list(takewhile(IGNORE_INDEX.__ne__, later)):
            answer += answer[-1:] * (n_tokens - len(answer))
            places += (mesh * n_tokens + at * n_tokens // len(answer) for at in range(len(answer)))
            ids += answer
            rows.add(row)
    of_places = torch.tensor(places, dtype=torch.int64)
    weights = 1 / of_places.bincount()[of_places]
    return _Targets(of_places, torch.tensor(ids, dtype=torch.int64), weights, len(rows))

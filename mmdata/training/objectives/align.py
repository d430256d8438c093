"""Teaching a mesh encoder the language model's embeddings of the answers, without running that model."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, dropwhile, takewhile
from typing import TYPE_CHECKING, TypeVar

import torch
from torch import Tensor, nn

from mmdata.batching.collator import Collator
from mmdata.errors import Code, DataError
from mmdata.evaluation.generation import evaluating
from mmdata.evaluation.totals import Totals, name_in_set
from mmdata.messages.masks import IGNORE_INDEX
from mmdata.training.data.batches import INDICES
from mmdata.training.objectives.objective import Batch, Objective, Setup

if TYPE_CHECKING:
    from mmdata.evaluation.held_out_sets import HeldOutSets

T = TypeVar("T")

_SCORES = ("loss", "token_accuracy")
_TARGETS, _CANDIDATES = "align_targets", "candidate_ids"
# This many tokens from all over the vocabulary give the embeddings' scale. They are also the negatives in
# a step whose answers are all the same.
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
    runs_language_model = False

    def __post_init__(self) -> None:
        if not 0 < self.temperature < float("inf"):
            reason = f"objective.temperature must be above 0, not {self.temperature}"
            raise DataError(reason, code=Code.BAD_CONFIG)

    def start(self, setup: Setup) -> None:
        self._setup, self._has_warned = setup, False
        n_ids = setup.model.language_model.get_input_embeddings().weight.shape[0]
        self._background = torch.linspace(0, n_ids - 1, _N_BACKGROUND).long().unique()
        # A held-out batch may hold only one class, so all held-out answers serve as its negatives.
        sets = self._map_held_out(lambda batch: self._targets(batch).ids.unique())
        self._held_out_candidates = torch.cat([self._background, *chain(*sets.values())]).unique()

    def begin_step(self, batches: Sequence[Batch]) -> None:
        for batch in batches:
            batch[_TARGETS] = self._targets(batch)
            if batch[_TARGETS].n_rows < len(batch[INDICES]) and not self._has_warned:
                self._has_warned = True
                reason = "`objective: align` learns nothing from rows without a mesh and an answer after it"
                warnings.warn(reason, stacklevel=1)
        # The same negatives for all batches and ranks, so that the loss does not depend on the step's split.
        ids = self._setup.ranks.gather(torch.cat([batch[_TARGETS].ids for batch in batches]))
        for batch in batches:
            batch[_CANDIDATES] = torch.cat([self._background, *ids]).unique()

    def count(self, batch: Batch) -> int:
        return len(batch[_TARGETS].places.unique())

    def sums(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        candidates, targets, smoothing = batch[_CANDIDATES], batch[_TARGETS], self._setup.label_smoothing
        places, ids, weights = (
            each.to(candidates.device) for each in (targets.places, targets.ids, targets.weights)
        )
        embedded = model(**batch, embed_ids=candidates)
        background = embedded["tokens"][torch.searchsorted(candidates, self._background.to(ids.device))]
        variance = background.var(0).sum()
        distances = _squared_distances(embedded["meshes"], embedded["tokens"])[places] / variance
        right = torch.searchsorted(candidates, ids)
        cross_entropy = nn.functional.cross_entropy(
            -distances / self.temperature, right, reduction="none", label_smoothing=smoothing
        )
        losses = distances.gather(1, right[:, None])[:, 0] + cross_entropy
        values = (losses, distances.argmin(1) == right)
        return {name: (each * weights).sum() for name, each in zip(_SCORES, values, strict=True)}

    def score_names(self, held_out: "HeldOutSets") -> list[str]:
        return [name_in_set(name, score) for name in {"", *held_out.datasets} for score in _SCORES]

    def scores(self) -> dict[str, float]:
        sets = self._map_held_out(self._held_out_totals)
        sets[""] = list(chain(*sets.values()))
        means = {name: Totals(_SCORES, parts).means() for name, parts in sets.items()}
        return {name_in_set(name, score): means[name][score] for name in sets for score in _SCORES}

    def _held_out_totals(self, batch: Batch) -> Totals:
        targets, totals = {_TARGETS: self._targets(batch)}, Totals()
        batch[_CANDIDATES] = self._held_out_candidates
        with evaluating(self._setup.model, batch, bf16=False) as on_device:
            for name, total in self.sums(self._setup.model, on_device | targets).items():
                totals.add(name, float(total), self.count(targets))
        return totals

    def _map_held_out(self, work: Callable[[Batch], T]) -> dict[str, list[T]]:
        held_out = self._setup.held_out
        return {} if held_out is None else held_out.map_batches(work, ranks=self._setup.held_out_ranks)

    def _targets(self, batch: Batch) -> "_Targets":
        return _pair_with_answers(batch, self._setup.model.encoder_sizes.n_tokens)


def _squared_distances(rows: Tensor, columns: Tensor) -> Tensor:
    return rows.square().sum(1, keepdim=True) - 2 * rows @ columns.T + columns.square().sum(1)


@dataclass(frozen=True)
class _Targets:
    """Pairs of a mesh embedding's place and a token's id. The weights of one place add up to 1."""

    places: Tensor
    ids: Tensor
    weights: Tensor
    n_rows: int


def _pair_with_answers(batch: Batch, n_tokens: int) -> _Targets:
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

"""Scoring a model on held-out rows, as they are and with their images or meshes shuffled."""

import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor
from transformers import TrainingArguments

from mmdata.batching.collator import Collator, count_trained
from mmdata.batching.mesh_inputs import MeshInputs
from mmdata.errors import located
from mmdata.evaluation.checked_rows import CheckedRows, Donors
from mmdata.evaluation.generation import evaluating
from mmdata.evaluation.metrics import Metrics, Scores
from mmdata.evaluation.results import SHUFFLE_SUFFIXES, Prediction
from mmdata.evaluation.sharing import map_batches
from mmdata.evaluation.totals import SetResult, Totals
from mmdata.models.model import MeshLanguageModel
from mmdata.progress import with_progress
from mmdata.ranks import Ranks
from mmdata.transforms.messages.chosen_rejected import SIDES

logger = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass
class Arguments:
    """What an evaluation reads of transformers' TrainingArguments."""

    per_device_eval_batch_size: int
    seed: int
    bf16: bool


@dataclass
class _BatchResult:
    """The answers to one batch, by row, and the sums of its scores."""

    answers: dict[int, str]
    totals: Totals


class Evaluator:
    """Answers and scores the last question of each conversation. Its constructor checks every row.

    Attributes:
        score_names: The scores that the rows get when each answer is right.
    """

    def __init__(
        self,
        dataset: Any,
        arguments: Arguments | TrainingArguments,
        mesh_inputs: MeshInputs,
        max_new_tokens: int,
        *,
        metrics: Metrics,
        limit: int | None,
        num_beams: int,
        with_loss: bool,
        name: str,
    ) -> None:
        self.rows = CheckedRows(
            dataset, mesh_inputs, max_new_tokens=max_new_tokens, seed=arguments.seed, limit=limit, name=name
        )
        self._batches = self.rows.batches(arguments.per_device_eval_batch_size)
        self._collator = Collator(
            self.rows.transform, mesh_fields=mesh_inputs.fields, mesh_globals=mesh_inputs.globals
        )
        self._metrics, self._name, self._with_loss, self._bf16 = metrics, name, with_loss, arguments.bf16
        self._settings = {"max_new_tokens": max_new_tokens, "num_beams": num_beams, "bf16": arguments.bf16}
        self.score_names = self._check_metrics()

    def run(self, model: MeshLanguageModel, *, shuffles: bool, ranks: Ranks | None = None) -> SetResult:
        """Return the answers, and the scores as sums that can be pooled with those of other sets."""
        # If all rows ask the same question, a shuffle only repeats prompts, whose answers are reused.
        known: dict[Hashable, str] | None = {} if shuffles and self.rows.donors else None

        def run_batches(batches: list[list[int]], donors: Donors) -> dict[int, _BatchResult]:
            description = f"Answering batches of {self._name}" if self._name else "Answering batches"
            results = map_batches(
                lambda rows: self._run_batch(model, rows, donors, known), batches, ranks, description
            )
            return {rows[0]: result for rows, result in zip(batches, results, strict=True)}

        def summed(results: Mapping[int, _BatchResult]) -> Totals:
            return Totals(self.score_names, (each.totals for each in results.values()))

        plain = run_batches(self._batches, {})
        answers = _answers(plain)
        predictions = [Prediction(row, *texts, answers[row]) for row, texts in enumerate(self.rows.texts)]
        totals = {"": summed(plain)}
        for plural, donors in self.rows.donors.items() if shuffles else ():
            logger.info("Answering them again, with the %s of other rows", plural)
            changed = run_batches([rows for rows in self._batches if rows[0] in donors], donors)
            totals[SHUFFLE_SUFFIXES[plural]] = summed(plain | changed)
            for row, answer in _answers(changed).items():
                setattr(predictions[row], f"{plural}_shuffled", answer)
        return SetResult(totals, predictions)

    def pair_log_probs(self, model: MeshLanguageModel, *, ranks: Ranks | None = None) -> Tensor:
        """Return the summed log-probabilities of each pair's chosen and rejected side, in row order."""

        def both_sides(rows: list[int]) -> Tensor:
            chats = ([self.rows.conversation(row, {}, side) for row in rows] for side in SIDES)
            return torch.stack([self._log_probs(model, each)[0] for each in chats], dim=1)

        log_probs = torch.cat(map_batches(both_sides, self._batches, ranks, "Scoring held-out pairs"))
        return log_probs[torch.tensor([row for rows in self._batches for row in rows]).argsort()]

    def map_batches(self, work: Callable[[dict[str, Any]], T], *, ranks: Ranks | None = None) -> list[T]:
        """Call `work` with each batch of whole conversations, as a `Collator` gives it."""

        def run(rows: list[int]) -> T:
            return work(self._collate([self.rows.conversation(row, {}) for row in rows]))

        return map_batches(run, self._batches, ranks, "Reading held-out batches")

    def _check_metrics(self) -> list[str]:
        """Score each expected answer against itself, and return the names of all scores."""
        names = dict.fromkeys(["exact_match", "vqa_accuracy"])
        if self.rows.has_pairs:
            names |= dict.fromkeys(["chosen_loss", "preference_accuracy"])
        elif self._with_loss:
            names["loss"] = None
        votes = []
        for row, (_, expected) in enumerate(with_progress(self.rows.texts, "Checking the metrics")):
            scores = self._score(row, expected)
            names |= dict.fromkeys(scores)
            if self.rows.references[row]:
                votes.append(scores["vqa_accuracy"])
        self._metrics.try_empty_answer(self.rows.texts[0][1])
        if votes and 1 not in votes:
            self.rows.warn(
                "no expected answer has a vqa_accuracy of 1, for which four of a row's 'answers' must agree. "
                "If those are no reference answers, set column_map['answers'] to None"
            )
        return list(names)

    def _run_batch(
        self, model: MeshLanguageModel, rows: Sequence[int], donors: Donors, known: dict[Hashable, str] | None
    ) -> _BatchResult:
        chats = [self.rows.conversation(row, donors) for row in rows]
        generated = self.rows.answerer(model, chats, known=known, **self._settings)
        answers = dict(zip(rows, generated, strict=True))
        totals = Totals()
        for row, answer in answers.items():
            for name, value in self._score(row, answer).items():
                totals.add(name, value)
        if self.rows.has_pairs:
            chosen, n_trained = self._log_probs(model, chats)
            rejected_chats = [self.rows.conversation(row, donors, "rejected") for row in rows]
            rejected, _ = self._log_probs(model, rejected_chats)
            totals.add("chosen_loss", -float(chosen.sum()), n_trained)
            totals.add("preference_accuracy", int((chosen > rejected).sum()), len(rows))
        elif self._with_loss:
            totals.add("loss", *self._summed_loss(model, chats))
        return _BatchResult(answers, totals)

    def _score(self, row: int, answer: str) -> Scores:
        with located(row=row):
            return self._metrics.score(answer, self.rows.texts[row][1], self.rows.references[row])

    def _collate(self, chats: Sequence[dict[str, Any]]) -> dict[str, Any]:
        return self._collator([self.rows.sample(chat) for chat in chats])

    def _summed_loss(self, model: MeshLanguageModel, chats: Sequence[dict[str, Any]]) -> tuple[float, int]:
        with evaluating(model, self._collate(chats), bf16=self._bf16) as batch:
            n_trained = count_trained(batch)
            return float(model(**batch)["loss"]) * n_trained, n_trained

    def _log_probs(self, model: MeshLanguageModel, chats: Sequence[dict[str, Any]]) -> tuple[Tensor, int]:
        """Return each conversation's summed log-probability, and the count of all their trained tokens."""
        with evaluating(model, self._collate(chats), bf16=self._bf16) as batch:
            return model(**batch, by_row=True)["log_probs"].float().cpu(), count_trained(batch)


def _answers(results: Mapping[int, _BatchResult]) -> dict[int, str]:
    return {row: answer for each in results.values() for row, answer in each.answers.items()}

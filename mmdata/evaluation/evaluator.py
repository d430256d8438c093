"""Scoring a model on held-out rows, as they are and with their images or meshes shuffled."""

import logging
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from transformers import TrainingArguments

from mmdata.batching.collator import Collator
from mmdata.config.building import without_length_limit
from mmdata.config.requirements import ModelRequirements, SampleChecks, held_out_rows
from mmdata.datasets.sample import finish_sample
from mmdata.errors import located
from mmdata.evaluation.generation import Answerer, evaluating
from mmdata.evaluation.held_out import HeldOutRow
from mmdata.evaluation.results import Evaluation, Prediction
from mmdata.evaluation.scores import final_answer, is_exact_match, is_vqa_match
from mmdata.evaluation.shuffling import MediaShuffle, Place
from mmdata.messages.masks import IGNORE_INDEX
from mmdata.messages.message import meshes_of
from mmdata.models.model import MeshLanguageModel
from mmdata.progress import with_progress

logger = logging.getLogger(__name__)

_PLURALS = {"image": "images", "mesh": "meshes"}
Donors = Mapping[int, Mapping[int, Place]]


@dataclass
class Arguments:
    """What an evaluation reads of transformers' TrainingArguments."""

    per_device_eval_batch_size: int
    seed: int
    bf16: bool


@dataclass
class _BatchResult:
    """The answers to one batch, by row, and its loss, summed over its `n_trained` tokens."""

    answers: dict[int, str]
    loss: float
    n_trained: int


class Evaluator:
    """Answers and scores the last question of each conversation. Making one reads and checks every row.

    Attributes:
        has_meshes: Whether any row gives the model a mesh.
    """

    def __init__(
        self,
        dataset: Any,
        arguments: Arguments | TrainingArguments,
        mesh_fields: Sequence[str],
        max_new_tokens: int,
        *,
        limit: int | None = None,
        num_beams: int = 1,
    ) -> None:
        self._rows = held_out_rows(dataset, limit)
        transform = self._rows[0][0].model_transform
        self._max_seq_len = getattr(transform, "max_seq_len", None)
        self._transform = without_length_limit(transform)
        self._answerer = Answerer(self._transform, mesh_fields)
        self._collator = Collator(self._transform, mesh_fields=mesh_fields)
        self._arguments = arguments
        self._settings = {"max_new_tokens": max_new_tokens, "num_beams": num_beams, "bf16": arguments.bf16}
        self._texts: list[tuple[str, str]] = []
        self._donors: dict[str, Donors] = {}
        self.has_meshes = False
        self._check_rows(mesh_fields)

    def evaluate(self, model: MeshLanguageModel, *, shuffles: bool = True) -> Evaluation:
        """Score exact match, VQA accuracy and loss. With `shuffles`, also with shuffled images and meshes."""
        batches = list(self._batches())
        plain = [self._run_batch(model, rows, {}) for rows in with_progress(batches, "Answering batches")]
        answers = _answers(plain)
        predictions = [Prediction(row, *texts, answers[row]) for row, texts in enumerate(self._texts)]
        metrics = self._metrics(plain)
        for plural, donors in self._donors.items() if shuffles else ():
            logger.info("Answering them again, with the %s of other rows", plural)
            results = [
                self._run_batch(model, rows, donors) if rows[0] in donors else unchanged
                for rows, unchanged in zip(with_progress(batches, "Answering batches"), plain, strict=True)
            ]
            metrics |= {f"{name}_{plural}_shuffled": value for name, value in self._metrics(results).items()}
            answers = _answers(results)
            for row in donors:
                setattr(predictions[row], f"{plural}_shuffled", answers[row])
        return Evaluation(metrics, predictions)

    def _check_rows(self, mesh_fields: Sequence[str]) -> None:
        shuffles = {kind: MediaShuffle() for kind in _PLURALS}
        checks, requirements = SampleChecks(self._transform), ModelRequirements(mesh_fields)
        lengths, answer_lengths = [], []
        for index in with_progress(range(len(self._rows)), "Checking held-out rows"):
            with located(row=index):
                row = self._row(index)
                chat = row.conversation({})
                sample = self._sample(chat)
                checks.check_meshes(sample, requirements)
                checks.check_sample(sample, requirements)
                for position, item in enumerate(row.media):
                    kind, form = item.source["type"], item.parts[0]["type"]
                    shuffles[kind].add((index, position), form, item.digests(mesh_fields))
            self._texts.append(row.question_and_answer())
            self.has_meshes |= bool(sample.get("meshes"))
            lengths.append(len(sample["tokens"]))
            answer_lengths.append(self._answer_length(chat, lengths[-1], self._texts[-1][1]))
        self._warn_of_long(lengths, "max_seq_len", self._max_seq_len, "rows are", "They are scored uncut")
        limit = self._settings["max_new_tokens"]
        self._warn_of_long(answer_lengths, "max_new_tokens", limit, "answers are", "Raise it to match them")
        for kind, shuffle in shuffles.items():
            self._plan_shuffle(_PLURALS[kind], shuffle)

    def _answer_length(self, chat: dict[str, Any], n_tokens: int, answer: str) -> int:
        """Count the tokens to generate. Reasoning is not scored, but the answer comes only after it."""
        last_turn = takewhile(lambda message: message.role == "assistant", reversed(chat["messages"]))
        if any(message.reasoning for message in last_turn):
            return n_tokens - len(self._answerer.prompt(chat)["tokens"])
        return len(self._transform.tokenizer.encode(answer.strip(), add_special_tokens=False))

    def _warn_of_long(self, lengths: list[int], name: str, limit: int | None, what: str, advice: str) -> None:
        if limit is not None and (count := sum(length > limit for length in lengths)):
            _warn(
                f"{count} of {len(lengths)} held-out {what} longer than {name}={limit}, "
                f"with up to {max(lengths)} tokens. {advice}"
            )

    def _plan_shuffle(self, plural: str, shuffle: MediaShuffle) -> None:
        donors = shuffle.donors(self._arguments.seed)
        if donors:
            self._donors[plural] = donors
        if n_kept := shuffle.n_rows - len(donors):
            outcome = "They keep their own" if donors else f"There are no scores with {plural} shuffled"
            _warn(
                f"the {plural} of {n_kept} of {len(self._rows)} held-out rows cannot be shuffled, "
                f"since no other row has different ones. {outcome}"
            )

    def _batches(self) -> Iterator[list[int]]:
        """Yield batches of rows that a shuffle changes wholly or not at all, so it can skip the latter."""
        groups = defaultdict(list)
        for row in range(len(self._rows)):
            groups[tuple(row in donors for donors in self._donors.values())].append(row)
        size = self._arguments.per_device_eval_batch_size
        for rows in groups.values():
            yield from (rows[start : start + size] for start in range(0, len(rows), size))

    def _row(self, index: int) -> HeldOutRow:
        return HeldOutRow(*self._rows[index])

    def _conversation(self, index: int, donors: Donors) -> dict[str, Any]:
        others = {own: self._row(row).media[at] for own, (row, at) in donors.get(index, {}).items()}
        return self._row(index).conversation(others)

    def _sample(self, chat: dict[str, Any]) -> dict[str, Any]:
        return finish_sample(self._transform(chat), meshes_of(chat["messages"]))

    def _run_batch(self, model: MeshLanguageModel, rows: Sequence[int], donors: Donors) -> _BatchResult:
        chats = [self._conversation(row, donors) for row in rows]
        answers = self._answerer(model, chats, **self._settings)
        return _BatchResult(dict(zip(rows, answers, strict=True)), *self._summed_loss(model, chats))

    def _summed_loss(self, model: MeshLanguageModel, chats: Sequence[dict[str, Any]]) -> tuple[float, int]:
        samples = [self._sample(chat) for chat in chats]
        with evaluating(model, self._collator(samples), bf16=self._arguments.bf16) as batch:
            n_trained = int((batch["labels"][:, 1:] != IGNORE_INDEX).sum())
            return float(model(**batch)["loss"]) * n_trained, n_trained

    def _metrics(self, results: Sequence[_BatchResult]) -> dict[str, float]:
        answers = _answers(results).items()
        pairs = [(final_answer(answer), final_answer(self._texts[row][1])) for row, answer in answers]
        return {
            "exact_match": sum(is_exact_match(*pair) for pair in pairs) / len(pairs),
            "vqa_accuracy": sum(is_vqa_match(*pair) for pair in pairs) / len(pairs),
            "loss": sum(each.loss for each in results) / sum(each.n_trained for each in results),
        }


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=5)


def _answers(results: Sequence[_BatchResult]) -> dict[int, str]:
    return {row: answer for each in results for row, answer in each.answers.items()}

"""A config's `eval_dataset`: one held-out set, or several that are scored apart."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import xxhash
from torch import Tensor
from transformers import TrainingArguments

from mmdata.batching.mesh_inputs import MeshInputs
from mmdata.config.dataset_parts import DatasetPart, listed_sections
from mmdata.errors import DataError
from mmdata.evaluation.evaluator import Arguments, Evaluator
from mmdata.evaluation.metrics import Metrics
from mmdata.evaluation.results import Evaluation
from mmdata.evaluation.set_names import set_names
from mmdata.evaluation.totals import name_in_set, summarize
from mmdata.models.model import MeshLanguageModel
from mmdata.ranks import Ranks

T = TypeVar("T")


class HeldOutSets:
    """Scores a model on each held-out set and on all together. It checks every row and metric first.

    Args:
        sections: A dataset section or a built dataset, or a list of them. A list's weights are ignored.
        metrics: The config's `metrics`.
        limit: Score only this many rows of each set.
        with_loss: Also score the expected answers' loss, which takes a second pass. Pairs always get theirs.

    Attributes:
        datasets: Each set's dataset, by its name. A lone set has the empty name.
        has_meshes: Whether any row gives the model a mesh.
        has_pairs: Whether the rows are preference pairs. Either all are, or none.
    """

    def __init__(
        self,
        sections: Any,
        transform: Any,
        arguments: Arguments | TrainingArguments,
        mesh_inputs: MeshInputs,
        max_new_tokens: int,
        *,
        metrics: Sequence[Any] = (),
        limit: int | None = None,
        num_beams: int = 1,
        with_loss: bool = True,
    ) -> None:
        scorer = Metrics(metrics)
        if not (sections := listed_sections(sections)):
            raise DataError("eval_dataset is an empty list")
        self.datasets: dict[str, Any] = {}
        self._evaluators: dict[str, Evaluator] = {}
        for name, section in zip(set_names(sections), sections, strict=True):
            with _naming_set(name):
                is_section = isinstance(section, dict)
                dataset = DatasetPart("eval_dataset", section).build(transform) if is_section else section
                self.datasets[name] = dataset
                self._evaluators[name] = Evaluator(
                    dataset,
                    arguments,
                    mesh_inputs,
                    max_new_tokens,
                    metrics=scorer,
                    limit=limit,
                    num_beams=num_beams,
                    with_loss=with_loss,
                    name=name,
                )
        scorer.check_all_have_scored()
        self.has_meshes = any(each.rows.has_meshes for each in self._evaluators.values())
        with_pairs = [name for name, each in self._evaluators.items() if each.rows.has_pairs]
        self.has_pairs = bool(with_pairs)
        if 0 < len(with_pairs) < len(sections):
            raise DataError(
                f"all held-out sets must hold preference pairs, or none, but only {with_pairs} do"
            )
        self.score_names()  # Refuses names that clash.

    def evaluate(
        self, model: MeshLanguageModel, *, shuffles: bool = True, ranks: Ranks | None = None
    ) -> Evaluation:
        """Answer and score all rows. With `ranks`, the ranks share the batches, and all get the results."""
        return summarize(self._for_each(lambda each: each.run(model, shuffles=shuffles, ranks=ranks)))

    def pair_log_probs(self, model: MeshLanguageModel, *, ranks: Ranks | None = None) -> dict[str, Tensor]:
        """Return each set's summed log-probabilities, with a row of (chosen, rejected) for each pair."""
        if not self.has_pairs:
            raise DataError("eval_dataset must hold preference pairs, as from mmdata.preference_dataset")
        return self._for_each(lambda each: each.pair_log_probs(model, ranks=ranks))

    def map_batches(
        self, work: Callable[[dict[str, Any]], T], *, ranks: Ranks | None = None
    ) -> dict[str, list[T]]:
        """Return what `work` gives for each batch of each set."""
        return self._for_each(lambda each: each.map_batches(work, ranks=ranks))

    def score_names(self) -> list[str]:
        """List the scores that `evaluate(shuffles=False)` gives. A metric may add more for wrong answers."""
        names = list(dict.fromkeys(name for each in self._evaluators.values() for name in each.score_names))
        for set_name in filter(None, self._evaluators):
            names += [name_in_set(set_name, name, names) for name in self._evaluators[set_name].score_names]
        return names

    def digest(self) -> str:
        """Hash the questions and answers. The digest stays the same when the files move."""
        texts = [each.rows.texts for each in self._evaluators.values()]
        return xxhash.xxh3_64_hexdigest(ascii(texts).encode())

    def _for_each(self, work: Callable[[Evaluator], T]) -> dict[str, T]:
        results = {}
        for name, evaluator in self._evaluators.items():
            with _naming_set(name):
                results[name] = work(evaluator)
        return results


@contextmanager
def _naming_set(name: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        if name:
            error.reason += f" (in the held-out set {name!r})"
        raise

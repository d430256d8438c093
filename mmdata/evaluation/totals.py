"""Sums of scores, which add up over batches and over held-out sets."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from mmdata.errors import DataError
from mmdata.evaluation.results import SHUFFLE_SUFFIXES, Evaluation, Prediction


class Totals:
    """The sum of each score, and the count of the rows or tokens that it is summed over."""

    def __init__(self, names: Iterable[str] = (), parts: Iterable["Totals"] = ()) -> None:
        self._sums = dict.fromkeys(names, (0.0, 0))
        for part in parts:
            for name, (total, count) in part._sums.items():
                self.add(name, total, count)

    def add(self, name: str, total: float | None, count: int = 1) -> None:
        old_total, old_count = self._sums.setdefault(name, (0.0, 0))
        if total is not None:
            self._sums[name] = (old_total + total, old_count + count)

    def means(self) -> dict[str, float]:
        return {name: total / count if count else math.nan for name, (total, count) in self._sums.items()}


@dataclass
class SetResult:
    """One held-out set's answers and totals. `totals` is keyed by a shuffle's suffix, or "" for none."""

    totals: dict[str, Totals]
    predictions: list[Prediction]


def summarize(results: Mapping[str, SetResult]) -> Evaluation:
    """Give the scores of all rows together, and then those of each set that has a name."""
    metrics: dict[str, float] = {}
    score_names: dict[str, float] = {}
    for suffix in ("", *SHUFFLE_SUFFIXES.values()):
        if any(suffix in each.totals for each in results.values()):
            # A set that this shuffle does not change counts with its unshuffled scores.
            pooled = Totals(parts=(each.totals.get(suffix, each.totals[""]) for each in results.values()))
            score_names |= (means := pooled.means())
            metrics |= {f"{name}{suffix}": mean for name, mean in means.items()}
    for set_name in filter(None, results):
        for suffix, totals in results[set_name].totals.items():
            for name, mean in totals.means().items():
                metrics[name_in_set(set_name, f"{name}{suffix}", metrics)] = mean
    predictions = [
        replace(each, set=name or None) for name, result in results.items() for each in result.predictions
    ]
    return Evaluation(metrics, predictions, list(score_names))


def name_in_set(set_name: str, score: str, taken: Iterable[str] = ()) -> str:
    """Name a score of one held-out set. The empty `set_name` stands for all sets together."""
    if (name := f"{set_name}_{score}" if set_name else score) in taken:
        raise DataError(
            f"the score {score!r} of the held-out set {set_name!r} would be called {name!r}, "
            "as another score is: rename the metric or the set's file"
        )
    return name

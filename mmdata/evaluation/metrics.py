"""A config's `metrics`: building them, naming their scores, and checking what they give."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, SupportsFloat

from mmdata.config.component_names import resolve
from mmdata.config.components import COMPONENT, check_complete, check_components, instantiate
from mmdata.config.live import live_value
from mmdata.config.value_types import arguments_of
from mmdata.errors import Code, DataError, located
from mmdata.evaluation.rouge import RougeL
from mmdata.evaluation.scores import final_answer, is_exact_match
from mmdata.evaluation.vqa import vqa_accuracy

# One row's scores. None leaves the row out of that score's mean.
Scores = dict[str, float | None]

# The scores that mmdata itself reports.
_RESERVED = re.compile(
    r"exact_match(_before)?|vqa_accuracy|(chosen_|train_)?loss|preference_accuracy|reward_(margin|accuracy)"
    r"|.*_(images|meshes)_shuffled"
)
_LOWER_IS_BETTER = re.compile(
    r"(.*_)?(loss|error|mae|r?mse|[wc]er|unreadable)(_\d+)?(_(images|meshes)_shuffled)?"
)


@dataclass(frozen=True, eq=False)
class _Metric:
    function: Callable[..., Any]
    name: str
    where: str

    def __str__(self) -> str:
        return f"the metric {self.name!r} ({self.where})"

    def __call__(self, generated: str, expected: str, references: Sequence[str]) -> Scores:
        target = references if references and isinstance(self.function, RougeL) else expected
        try:
            result = self.function(generated, target)
        except Exception as error:  # A user's function may raise anything.
            texts = f"the answer {generated!r:.80}, where {expected!r:.80} is expected"
            raise DataError(f"{self} failed on {texts}: {type(error).__name__}: {error}") from error
        named = result if isinstance(result, Mapping) else {self.name: result}
        for name in named:
            if not isinstance(name, str) or not name.strip():
                raise DataError(f"{self} must name each score with a text, not {name!r:.80}")
        return {name: self._number(value) for name, value in named.items()}

    def _number(self, value: object) -> float | None:
        if value is None:
            return None
        if isinstance(value, SupportsFloat) and not isinstance(value, str):
            # An array or a tensor converts only if it has one element.
            with suppress(TypeError, ValueError, RuntimeError, OverflowError):
                return float(value)
        raise DataError(f"{self} must return a number, a bool or a dict of them, but gave {value!r:.80}")


class Metrics:
    """Scores an answer by exact match, by VQA accuracy, and by each item of a config's `metrics`."""

    def __init__(self, items: Sequence[Any] = ()) -> None:
        if not isinstance(items, list | tuple):
            raise DataError(f"metrics must be a list, such as [mmdata.RougeL], not {items!r:.80}")
        built = [_build(item, position) for position, item in enumerate(items)]
        self._metrics = [metric for metric in built if metric.function is not vqa_accuracy]
        self._owners: dict[str, _Metric] = {}
        self._have_scored: set[_Metric] = set()

    def score(self, generated: str, expected: str, references: Sequence[str] = ()) -> Scores:
        """Score what follows any reasoning. `references` are the row's several answers, if it has them."""
        generated, expected = final_answer(generated), final_answer(expected)
        scores: Scores = {
            "exact_match": is_exact_match(generated, expected),
            "vqa_accuracy": vqa_accuracy(generated, references or expected),
        }
        for metric in self._metrics:
            for name, value in metric(generated, expected, references).items():
                self._claim(name, metric)
                scores[name] = value
                if value is not None:
                    self._have_scored.add(metric)
        return scores

    def check_all_have_scored(self) -> None:
        """Refuse a metric that has scored no row, such as a function that lacks its `return`."""
        for metric in self._metrics:
            if metric not in self._have_scored:
                raise DataError(f"{metric} gives no score for any held-out row, even if the answer is right")

    def try_empty_answer(self, expected: str) -> None:
        """Warn of each metric that fails on an empty answer, which would otherwise show hours later."""
        for metric in self._metrics:
            try:
                metric("", final_answer(expected), ())
            except DataError as error:
                advice = "A model may write anything, and an error in a metric stops the evaluation"
                warnings.warn(f"{error}. {advice}", stacklevel=1)

    def _claim(self, name: str, metric: _Metric) -> None:
        owner = "mmdata" if _RESERVED.fullmatch(name) else self._owners.setdefault(name, metric)
        if owner is not metric:
            raise DataError(
                f"{metric} gives the score {name!r}, and so does {owner}. Return a dict with another name, "
                "or give NumericAccuracy a `name`",
                code=Code.BAD_CONFIG,
            )


def is_lower_better(score: str) -> bool:
    """Whether the last word of a score's name shows it to be a loss, an error or a share of failures."""
    return _LOWER_IS_BETTER.fullmatch(score) is not None


@located(code=Code.BAD_CONFIG)
def _build(item: Any, position: int) -> _Metric:
    where = f"metrics.{position}"
    if (live := live_value(item)) is not None:
        item = live
    if isinstance(item, str):
        item = {COMPONENT: item}
    if isinstance(item, dict) and COMPONENT in item:
        function = _from_section(item, where)
    else:
        function = _construct(item, {}, where) if isinstance(item, type) else item
    if not callable(function):
        raise DataError(
            f"{where} must be a function of the generated and the expected answer, its dotted name, "
            f"or a section with a {COMPONENT}, not {function!r:.80}"
        )
    return _Metric(function, _name_of(function) or f"metric_{position}", where)


def _from_section(section: dict[str, Any], where: str) -> Any:
    check_components(section, where)
    component = resolve(section[COMPONENT])
    is_class = isinstance(component, type)
    check_complete(section, where, *(() if is_class else ("generated", "expected")))
    arguments = instantiate(arguments_of(section))
    if is_class:
        return _construct(component, arguments, where)
    return partial(component, **arguments) if arguments else component


def _construct(kind: Callable[..., Any], arguments: Mapping[str, Any], where: str) -> Any:
    try:
        return kind(**arguments)
    except Exception as error:
        code = error.code if isinstance(error, DataError) else None
        raise DataError(f"the metric {kind.__name__} ({where}) cannot be made: {error}", code=code) from error


def _name_of(function: Any) -> str | None:
    """Return a function's name, or an object's class in snake case. A lambda has none."""
    if isinstance(function, partial):
        return _name_of(function.func)
    of_class = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", type(function).__name__).lower()
    name = str(getattr(function, "__name__", of_class))
    return name if name.isidentifier() else None

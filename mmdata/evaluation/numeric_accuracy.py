"""Scoring the numbers in an answer, each by itself."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real

from mmdata.errors import DataError

_SUPERSCRIPTS = "\u2070\u00b9\u00b2\u00b3\u2074\u2075\u2076\u2077\u2078\u2079\u207a\u207b"
_PLAIN_SIGNS = str.maketrans(f"{_SUPERSCRIPTS}\N{MINUS SIGN}\N{EN DASH}", "0123456789+---")
_RAISED = re.compile(f"[{_SUPERSCRIPTS}]+")
_COORDINATES = re.compile(r"[(\[][-+\d.,eE\s]+[)\]]")
# Latin, Greek and Cyrillic. Chinese and Japanese put a number right after a word, and that makes no name.
_LETTER = "[A-Za-z_\u00b5\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u052f]"
_RAISED_TO = r"(?:\^|\*\*) [{(]?"
_TOKEN = re.compile(
    rf"""
      (?<=\d) x (?=\d)                                          # between the sides of 2x3
    | {_LETTER} (?: {_LETTER} | [-.]?\d | \)? {_RAISED_TO} [-+]?\d )*  # a name or unit: CO2, s-1, m^2
    | (?<=\d\ ) 1/ (?={_LETTER})                                # the unit 1/s
    | (?: (?<![\d%]) (?P<minus>-) [$\u20ac\u00a3]? )?           # after a number, a dash marks a range
      (?: 10 {_RAISED_TO} (?P<lone_power>[-+]?\d+)
        | (?P<digits> (?: (?<!\d,) [1-9]\d{{0,2}} (?:[,\u2009\u202f]\d{{3}})+ (?!,?\d) | \d+ ) (?:\.\d+)?
                    | \.\d+ )
          (?: (?: [eE] | \s* (?:[x*\u00b7\u00d7]|\\times|\\cdot) \s* 10 {_RAISED_TO} ) (?P<power>[-+]?\d+) )?
      )""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class NumericAccuracy:
    """A metric that compares the numbers of an answer with the expected ones, in their order.

    It gives `numeric_accuracy` (all numbers are within the tolerance), `numeric_accuracy_1` and
    `numeric_mae_1` for the first number, and so on. An answer with another count of numbers is wrong, counts
    in `numeric_unreadable`, and has no error. A row whose expected answer has no number is left out.

    Args:
        rtol: A number is right if it is off by at most `atol + rtol * abs(expected)`.
        atol: The part of the tolerance that is in the number's own unit.
        name: Replaces "numeric" in the names, so that two tolerances can be reported.
    """

    rtol: float = 0.0
    atol: float = 0.0
    name: str = "numeric"

    def __post_init__(self) -> None:
        for key, value in {"rtol": self.rtol, "atol": self.atol}.items():
            if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
                raise DataError(f"{key} must be a number of at least 0, not {value!r}")

    def __call__(self, generated: str, expected: str) -> dict[str, float | None]:
        """Return the scores of one answer."""
        if not (targets := _read_numbers(expected)):
            return {}
        if not all(map(math.isfinite, targets)):
            raise DataError(f"the expected answer {expected!r:.80} has a number that is too large")
        numbers = _read_numbers(generated)
        is_readable = len(numbers) == len(targets) and all(map(math.isfinite, numbers))
        are_right, errors = [], []
        for at, target in enumerate(map(_decimal, targets)):
            error = abs(_decimal(numbers[at]) - target) if is_readable else None
            tolerance = _decimal(self.atol) + _decimal(self.rtol) * abs(target)
            are_right.append(error is not None and error <= tolerance)
            errors.append(None if error is None else float(error))
        scores: dict[str, float | None] = {"accuracy": all(are_right), "unreadable": not is_readable}
        for place, (is_right, distance) in enumerate(zip(are_right, errors, strict=True), 1):
            scores |= {f"accuracy_{place}": is_right, f"mae_{place}": distance}
        return {f"{self.name}_{key}": value for key, value in scores.items()}


def _read_numbers(text: str) -> list[float]:
    text = _RAISED.sub(r"^\g<0>", text).translate(_PLAIN_SIGNS)
    # The commas of (100,200) separate two numbers.
    text = _COORDINATES.sub(lambda found: found[0].replace(",", " "), text)
    numbers = []
    for token in _TOKEN.finditer(text):
        if token["digits"] or token["lone_power"]:
            digits = re.sub(r"[^\d.]", "", token["digits"] or "1")
            power = token["power"] or token["lone_power"] or 0
            numbers.append(float(f"{token['minus'] or ''}{digits}e{power}"))
    return numbers


def _decimal(number: float) -> Decimal:
    """Convert through the text. In binary floats, 1.05 would be more than 5% away from 1."""
    return Decimal(repr(float(number)))

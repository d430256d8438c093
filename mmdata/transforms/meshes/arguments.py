"""Check the arguments of mesh transforms, and give `seed` its meaning."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from mmdata.errors import DataError
from mmdata.transforms.meshes.compose import keyed_generator


class Seedable:
    """Base of the random transforms. A `seed` fixes the result; without one, the given generator decides."""

    seed: int | None

    def __post_init__(self) -> None:
        if self.seed is not None and not is_integer(self.seed):
            raise DataError(f"{type(self).__name__} needs seed to be an integer or None, not {self.seed!r}")

    @property
    def random(self) -> bool:
        """Whether the result differs for each row and epoch, as it does without a `seed`."""
        return self.seed is None

    def _generator(self, rng: np.random.Generator | None) -> np.random.Generator:
        return rng if self.random and rng is not None else keyed_generator((self.seed or 0,))


def is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def require_integer(transform: object, name: str, lowest: int = 1) -> None:
    value = getattr(transform, name)
    if not is_integer(value) or value < lowest:
        wanted = "a positive integer" if lowest == 1 else f"an integer of at least {lowest}"
        raise argument_error(transform, name, wanted, value)


def require_number(transform: object, name: str, *, may_be_zero: bool = False) -> None:
    value = getattr(transform, name)
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or value < 0 or (value == 0 and not may_be_zero):
        wanted = "a finite number of at least 0" if may_be_zero else "a finite number above 0"
        raise argument_error(transform, name, wanted, value)


def as_numbers(transform: object, name: str, values: Any, length: int | None = None) -> tuple[float, ...]:
    """Convert a list, array or tensor of numbers to a tuple, which keeps the transform hashable."""
    wanted = f"a list of {length} numbers" if length else "a list of numbers"
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise argument_error(transform, name, wanted, values)
    try:
        numbers = tuple(map(float, values))
    except (TypeError, ValueError) as error:
        raise argument_error(transform, name, wanted, values) from error
    if not numbers or any(map(math.isnan, numbers)) or length not in (None, len(numbers)):
        raise argument_error(transform, name, wanted, values)
    return numbers


def as_range(transform: object, name: str, values: Any) -> tuple[float, float]:
    lowest, highest = as_numbers(transform, name, values, 2)
    if not 0 < highest - lowest < math.inf:
        raise argument_error(transform, name, "a finite [lowest, highest]", values)
    return lowest, highest


def argument_error(transform: object, name: str, wanted: str, value: object) -> DataError:
    return DataError(f"{type(transform).__name__} needs {name} to be {wanted}, not {value!r:.80}")

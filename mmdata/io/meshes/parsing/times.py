"""Choose one of a file's times."""

import math
from collections.abc import Iterable

from mmdata.errors import DataError

_MAX_LISTED = 40


def choose_time(times: Iterable[float], wanted: float | None) -> float | None:
    """Return the time that `wanted` stands for, or else the last. A file without times gives None."""
    ordered = sorted(set(times))
    if wanted is None:
        return ordered[-1] if ordered else None
    if not ordered:
        raise DataError(f"has no times, so time={wanted} cannot be read")
    nearest = min(ordered, key=lambda time: abs(time - wanted))
    # Many formats store times as float32.
    if math.isclose(nearest, wanted, rel_tol=1e-6):
        return nearest
    listed = [f"{time:.8g}" for time in ordered]
    if len(listed) > _MAX_LISTED:
        listed[_MAX_LISTED // 2 : -_MAX_LISTED // 2] = ["..."]
    raise DataError(f"has no time {wanted}; the nearest is {nearest:.8g}. There are: {', '.join(listed)}")

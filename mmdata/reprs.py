"""Pieces of reprs and messages. They stay short however large the value, and spell out control characters."""

from collections.abc import Iterable
from itertools import islice


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def quoted(text: str, most: int = 60) -> str:
    """Return the repr of a text. A long one loses its middle, since a path is told by its end."""
    if len(text) <= most:
        return repr(str(text))
    return f"{text[: most // 2]!r}...{text[-most // 2 :]!r}"


def listed(items: Iterable[str], most: int = 8) -> str:
    """Join the first few items with commas, and take at most one more from the iterable."""
    first = list(islice(items, most + 1))
    return ", ".join(first[:most] + ["..."] * (len(first) > most))

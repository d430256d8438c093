"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

T = TypeVar("T")

_SECONDS_BETWEEN_LINES = 5
_SECONDS_BETWEEN_DRAWS = 0.1


def printable(text: str, keep: str = "\n") -> str:
    """Escape the control characters that are not in `keep`, since the text may quote users' data."""
    return "".join(c if c.isprintable() or c in keep else repr(c)[1:-1] for c in text)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def with_progress(items: Collection[T], description: str) -> Iterator[T]:
    with progress(description, len(items)) as advance:
        for item in items:
            yield item
            advance(1)


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Show progress while inside. Yields a function to call with each count of items done."""
    if not sys.stderr.isatty():
        of_total = "" if total is None else f" of {total}"
        yield _Counter(lambda done: say(f"{description}: {done}{of_total}"), _SECONDS_BETWEEN_LINES).advance
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    # No thread draws the bar, since workers may be forked while it shows.
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False) as bar:
        task = bar.add_task(description, total=total)
        counter = _Counter(
            lambda done: bar.update(task, completed=done, refresh=True), _SECONDS_BETWEEN_DRAWS
        )
        yield counter.advance
        bar.update(task, completed=counter.done)


class _Counter:
    def __init__(self, show: Callable[[int], None], interval: float) -> None:
        self.done = 0
        self._show = show
        self._interval = interval
        self._last_shown = time.monotonic()

    def advance(self, count: int) -> None:
        self.done += count
        if time.monotonic() - self._last_shown >= self._interval:
            self._show(self.done)
            self._last_shown = time.monotonic()

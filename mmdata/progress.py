"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Collection, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")

_SECONDS_BETWEEN_LINES = 5


def with_progress(items: Collection[T], description: str) -> Iterator[T]:
    if sys.stderr.isatty():
        yield from track(items, description, console=Console(stderr=True))
        return
    last_line = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            print(f"{description}: {done} of {len(items)}", file=sys.stderr, flush=True)
            last_line = time.monotonic()

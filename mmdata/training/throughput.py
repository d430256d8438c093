"""How fast a run trains, and where its time and tokens go."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mmdata.ranks import Ranks


@dataclass
class _Window:
    start: float
    waited: float = 0.0
    trained: int = 0
    real: int = 0
    total: int = 0


class Throughput:
    """Counts tokens and waiting time from one log entry to the next."""

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self._clock = clock
        self.restart()

    def restart(self) -> None:
        self._window = _Window(self._clock())

    def count(self, *, trained: int, real: int, total: int) -> None:
        """Add a batch's tokens: those with a loss, those that are not padding, and all."""
        self._window.trained += trained
        self._window.real += real
        self._window.total += total

    @contextmanager
    def waiting(self) -> Iterator[None]:
        start = self._clock()
        yield
        self._window.waited += self._clock() - start

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the block's time out of the rate, such as an evaluation's or a checkpoint's."""
        start = self._clock()
        yield
        self._window.start += self._clock() - start

    def report(self, ranks: Ranks) -> dict[str, float]:
        """Return the rates of all ranks, and restart. The wait is that of the slowest rank."""
        seconds = self._clock() - self._window.start
        windows, wait_shares = zip(*ranks.gather((self._window, self._window.waited / seconds)), strict=True)
        self.restart()
        return {
            "trained_tokens_per_second": sum(each.trained for each in windows) / seconds,
            "padding_share": 1 - sum(each.real for each in windows) / sum(each.total for each in windows),
            "data_wait_share": max(wait_shares),
        }

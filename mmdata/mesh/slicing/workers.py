"""Share a long run of rows among threads, which call kernels that release the GIL."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Workers:
    """Runs chunks of rows on threads that live for one call, so that a fork inherits no pool or lock."""

    # A multiple of 64, so that no two parts share a word of a bitset. A part's scratch arrays fit the cache.
    part_rows: int = 1 << 16
    # Starting a thread costs about as much as scanning one part.
    rows_per_thread: int = 1 << 18
    thread_limit: Callable[[], int] = torch.get_num_threads

    def long_part_rows(self) -> int:
        """Return the part size for work that copies no part. A lone thread saves calls with longer ones."""
        return self.part_rows * (4 if self.thread_limit() == 1 else 1)

    def run(self, work: Callable[[slice], object], n_rows: int, part_rows: int | None = None) -> None:
        """Call `work` once for each part of the rows, in any order. The caller is one of the threads."""
        size = part_rows or self.part_rows
        if n_rows <= size:
            if n_rows:
                work(slice(0, n_rows))
            return
        # Parts are handed out one by one, because what a slice keeps often lies at one end.
        waiting = deque(slice(start, start + size) for start in range(0, n_rows, size))
        errors: list[BaseException] = []
        n_threads = min(self.thread_limit(), n_rows // self.rows_per_thread)
        helpers = []
        try:
            for _ in range(n_threads - 1):
                helper = threading.Thread(target=_drain, args=(work, waiting, errors), name="mmdata-slice")
                try:
                    helper.start()
                except RuntimeError:
                    # The process may have no more threads. Those that it has do the work.
                    break
                helpers.append(helper)
            _drain(work, waiting, errors)
        finally:
            waiting.clear()
            for helper in helpers:
                helper.join()
        if errors:
            raise errors[0]


def _drain(work: Callable[[slice], object], waiting: deque[slice], errors: list[BaseException]) -> None:
    while not errors:
        try:
            part = waiting.popleft()
        except IndexError:
            return
        try:
            work(part)
        except BaseException as error:
            errors.append(error)

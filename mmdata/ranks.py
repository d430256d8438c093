"""Keeping the processes of one run in step, outside its training steps."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed as dist

from mmdata.errors import DataError, StoreError

T = TypeVar("T")

# Preparing a store can take far longer than the half hour after which a training step counts as hung.
_LONGEST_WAIT = timedelta(days=7)


class Ranks:
    """The processes of a run. Make it on every rank, after TrainingArguments starts the process group."""

    def __init__(self) -> None:
        is_shared = dist.is_available() and dist.is_initialized()
        self.index = dist.get_rank() if is_shared else 0
        self.is_main = self.index == 0
        self.count = dist.get_world_size() if is_shared else 1
        self._group: Any = dist.new_group(backend="gloo", timeout=_LONGEST_WAIT) if self.count > 1 else None

    def gather(self, value: T) -> list[T]:
        """Wait for all ranks, and return the value of each."""
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value, group=self._group)
        return values

    def on_each(self, work: Callable[[], T]) -> list[T]:
        """Run `work` on every rank and gather the results. An error is raised on all, so none waits."""
        try:
            outcome: Any = work()
        except (DataError, StoreError, OSError) as error:
            self.gather(error)
            raise
        outcomes = self.gather(outcome)
        for each in outcomes:
            if isinstance(each, Exception):
                raise each
        return outcomes

    def on_main(self, work: Callable[[], T]) -> T:
        """Run `work` on the first rank alone, and return its result on every rank."""
        results: list[Any] = self.on_each(lambda: work() if self.is_main else None)
        result: T = results[0]
        return result


def leave_process_group() -> None:
    if dist.is_available() and dist.is_initialized():
        dist.destroy_process_group()

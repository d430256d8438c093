"""Sharing an evaluation's batches among ranks."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch.distributed as dist

from mmdata.errors import DataError, StoreError
from mmdata.progress import with_progress
from mmdata.ranks import Ranks, leave_process_group

Batch = TypeVar("Batch")
Result = TypeVar("Result")


def map_batches(
    work: Callable[[Batch], Result], batches: Sequence[Batch], ranks: Ranks | None, description: str
) -> list[Result]:
    """Return each batch's result, in order and on every rank. Without `ranks`, this process runs them all."""
    if ranks is None or ranks.count == 1:
        return [work(batch) for batch in with_progress(batches, description)]

    def run_share() -> Any:
        share = batches[ranks.index :: ranks.count]
        try:
            return [work(batch) for batch in (with_progress(share, description) if ranks.is_main else share)]
        except (DataError, StoreError, OSError):
            raise
        except Exception:  # Or the other ranks would wait forever. Sent as text, since it may not pickle.
            return RuntimeError(f"the evaluation failed on rank {ranks.index}:\n{traceback.format_exc()}")

    shares = ranks.on_each(run_share)
    return [shares[at % ranks.count][at // ranks.count] for at in range(len(batches))]


@contextmanager
def torchrun_ranks() -> Iterator[Ranks]:
    """Yield the processes that torchrun started, or else this one alone."""
    joins = dist.is_available() and dist.is_torchelastic_launched() and not dist.is_initialized()
    if joins:
        # Only texts and sums travel between the ranks, so GPUs need no back end of their own.
        dist.init_process_group("gloo")
    try:
        yield Ranks()
    finally:
        if joins:
            leave_process_group()

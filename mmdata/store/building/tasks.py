"""A task: a run of rows, built and written as shards. It gives the same shards wherever it runs."""

import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from mmdata.datasets.skips import Skips
from mmdata.datasets.streaming import StreamingDataset
from mmdata.errors import StoreError, located
from mmdata.io.rows.rows import FetchedRow
from mmdata.store.building.contents import Contents
from mmdata.store.building.inputs import Inputs, Watcher, watching
from mmdata.store.format.manifest import ShardEntry
from mmdata.store.format.shards import ShardWriter

# Positions in the dataset, the rows themselves, or None for all of a stream that cannot be split.
TaskRows = range | list[FetchedRow] | None


@dataclass(frozen=True)
class Job:
    """What all tasks of a run share."""

    dataset: Any
    contents: Contents
    shard_bytes: int
    store: Path
    staging: Path
    data_files: list[str]
    user_modules: list[str]


@dataclass
class Outcome:
    shards: list[ShardEntry] = field(default_factory=list)
    n_cut: int = 0
    n_skipped: int = 0
    first_skipped: str | None = None


@dataclass
class Built:
    """A task's result. Its shards lie in `folder` until they are committed."""

    folder: Path
    outcome: Outcome
    inputs: Inputs
    warnings: list[tuple[str, type[Warning]]] = field(default_factory=list)


def build(job: Job, part: TaskRows, advance: Callable[[int], None] = lambda count: None) -> Built:
    if not job.staging.is_dir():
        reason = f"the worker on {os.uname().nodename} does not see this folder: workers must share the path"
        raise StoreError(reason, file=job.store)
    # A new name each time, since a cluster may run a task twice.
    folder, outcome, shard = job.staging / secrets.token_hex(8), Outcome(), ShardWriter()
    with one_thread(), watching(job.store, job.data_files) as watcher:
        for row, item in items_of(job, part, outcome, watcher):
            with located(row=row):
                shard.add(item)
            outcome.n_cut += _is_cut(item)
            advance(1)
            if shard.n_bytes >= job.shard_bytes:
                outcome.shards.append(shard.save(folder / str(len(outcome.shards))))
                shard = ShardWriter()
        if len(shard):
            outcome.shards.append(shard.save(folder / str(len(outcome.shards))))
    return Built(folder, outcome, watcher.inputs)


def items_of(job: Job, part: TaskRows, outcome: Outcome, watcher: Watcher) -> Iterator[tuple[int, Any]]:
    """Each with its row. The builder is new, so it remembers no file that `watcher` did not see it read."""
    if part is None:
        yield from enumerate(job.contents.builder(job.dataset))
    elif isinstance(job.dataset, StreamingDataset):
        stream = job.contents.builder(job.dataset.unsplit(part))
        skips = Skips(allowed=stream.skip_bad_rows)
        numbers = (row if isinstance(row, int) else row.position for row in part)
        for number, build_row in zip(numbers, stream.row_builders(), strict=True):
            item = None
            with skips.watching():
                item = build_row()
            if item is not None:
                yield number, item
        outcome.n_skipped = len(skips.errors)
        outcome.first_skipped = str(skips.errors[0]) if skips.errors else None
        # A missing file is never opened, and its row must come back once it is there.
        for file in (error.file for error in skips.errors if error.file is not None):
            watcher.note(str(Path(file).absolute()))
    else:
        assert isinstance(part, range)
        builder = job.contents.builder(job.dataset)
        yield from ((index, builder[index]) for index in part)


def _is_cut(item: object) -> bool:
    keys = ("cut_tokens", "chosen_cut_tokens", "rejected_cut_tokens")
    counts = (item.get(key) for key in keys) if isinstance(item, Mapping) else ()
    return any(any(count) if isinstance(count, list) else bool(count) for count in counts)


def size_of(part: TaskRows) -> int:
    return 0 if part is None else len(part)


@contextmanager
def one_thread() -> Iterator[None]:
    """A sum on several threads rounds differently, and torch's threads do not survive a fork."""
    if (before := torch.get_num_threads()) == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)

"""Running a task: its rows are built and written as shards, which are the same wherever it runs."""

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
from mmdata.store.building.inputs import FileWatcher, InputFiles, watching
from mmdata.store.format.manifest import ShardEntry
from mmdata.store.format.shards import ShardWriter

# Positions in the dataset, the rows themselves, or None for all of a stream that cannot be split.
TaskRows = range | list[FetchedRow] | None


@dataclass(frozen=True)
class TaskContext:
    """What all tasks of one `prepare` share."""

    dataset: Any
    contents: Contents
    shard_bytes: int
    store: Path
    staging: Path
    data_files: list[str]
    user_modules: list[str]


@dataclass
class TaskSummary:
    shards: list[ShardEntry] = field(default_factory=list)
    n_cut: int = 0
    n_skipped: int = 0
    first_skipped: str | None = None


@dataclass
class TaskResult:
    """A task's result. Its shards lie in `folder` until they are committed."""

    folder: Path
    summary: TaskSummary
    inputs: InputFiles
    warnings: list[tuple[str, type[Warning]]] = field(default_factory=list)


def run_task(
    context: TaskContext, task_rows: TaskRows, advance: Callable[[int], None] = lambda count: None
) -> TaskResult:
    if not context.staging.is_dir():
        reason = f"the worker on {os.uname().nodename} does not see this folder: workers must share the path"
        raise StoreError(reason, file=context.store)
    # A new name each time, since a cluster may run a task twice.
    folder, summary, shard = context.staging / secrets.token_hex(8), TaskSummary(), ShardWriter()
    with one_thread(), watching(context.store, context.data_files) as watcher:
        for row, item in build_samples(context, task_rows, summary, watcher):
            with located(row=row):
                shard.add(item)
            summary.n_cut += _is_cut(item)
            advance(1)
            if shard.n_bytes >= context.shard_bytes:
                summary.shards.append(shard.save(folder / str(len(summary.shards))))
                shard = ShardWriter()
        if len(shard):
            summary.shards.append(shard.save(folder / str(len(summary.shards))))
    return TaskResult(folder, summary, watcher.inputs)


def build_samples(
    context: TaskContext, task_rows: TaskRows, summary: TaskSummary, watcher: FileWatcher
) -> Iterator[tuple[int, Any]]:
    """Build a task's samples, and yield each with its row number."""
    # The builder is new, so it has cached no file that `watcher` did not see it read.
    if task_rows is None:
        yield from enumerate(context.contents.builder(context.dataset))
    elif isinstance(context.dataset, StreamingDataset):
        stream = context.contents.builder(context.dataset.unsplit(task_rows))
        skips = Skips(allowed=stream.skip_bad_rows)
        numbers = (row if isinstance(row, int) else row.position for row in task_rows)
        for number, build_row in zip(numbers, stream.row_builders(), strict=True):
            item = None
            with skips.watching():
                item = build_row()
            if item is not None:
                yield number, item
        summary.n_skipped = len(skips.errors)
        summary.first_skipped = str(skips.errors[0]) if skips.errors else None
        # A missing file is never opened, and its row must come back once it is there.
        for file in (error.file for error in skips.errors if error.file is not None):
            watcher.add_file(str(Path(file).absolute()))
    else:
        assert isinstance(task_rows, range)
        builder = context.contents.builder(context.dataset)
        yield from ((index, builder[index]) for index in task_rows)


def _is_cut(item: object) -> bool:
    keys = ("cut_tokens", "chosen_cut_tokens", "rejected_cut_tokens")
    counts = (item.get(key) for key in keys) if isinstance(item, Mapping) else ()
    return any(any(count) if isinstance(count, list) else bool(count) for count in counts)


def count_rows(task_rows: TaskRows) -> int:
    return 0 if task_rows is None else len(task_rows)


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit torch to one thread: sums round differently on several, and threads do not survive a fork."""
    if (before := torch.get_num_threads()) == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)

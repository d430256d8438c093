"""Running a task: its rows are built and written as shards, which are the same wherever it runs."""

import os
import secrets
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from mmdata.datasets.sample import RowFilter
from mmdata.datasets.skips import Skips
from mmdata.datasets.streaming import StreamingDataset
from mmdata.errors import DataError, StoreError, located
from mmdata.io.rows.rows import FetchedRow, HeldRows
from mmdata.store.building.changes.inputs import WORKING_FOLDER, Inputs
from mmdata.store.building.changes.watching import Surroundings, note_row, transforming, unwatched, watching
from mmdata.store.building.contents import Contents
from mmdata.store.building.sources import with_held_rows
from mmdata.store.format.archives import SUFFIX, archive
from mmdata.store.format.bucket import Bucket
from mmdata.store.format.manifest import SHARDS, ShardEntry
from mmdata.store.format.shards import ShardWriter

# Positions in the dataset, the rows themselves, or None for all of a stream that cannot be split.
TaskRows = range | list[FetchedRow] | None


class Task(NamedTuple):
    """`row_offset` is taken from the row numbers that are stored. `held` has the rows of each source."""

    key: str
    rows: TaskRows
    row_offset: int = 0
    held: list[HeldRows] | None = None

    @property
    def n_rows(self) -> int:
        return len(self.rows or ())


@dataclass(frozen=True)
class TaskContext:
    """What all tasks of one `prepare` share. `staging` is a local store's folder for new shards."""

    dataset: Any
    contents: Contents
    shard_bytes: int
    store: Path | Bucket
    staging: Path | None
    surroundings: Surroundings
    user_modules: list[str]
    run: str = field(default_factory=lambda: secrets.token_hex(8))


@dataclass
class TaskSummary:
    """`left_out` has the positions in the task of the rows without a sample, and the errors of bad ones."""

    shards: list[ShardEntry] = field(default_factory=list)
    n_cut: int = 0
    left_out: dict[int, DataError | None] = field(default_factory=dict)


@dataclass
class TaskResult:
    """A task's result. A local store's shards lie in `folder` until they are committed."""

    folder: Path | None
    summary: TaskSummary = field(default_factory=TaskSummary)
    uploaded_bytes: list[int] = field(default_factory=list)
    own_inputs: Inputs = field(default_factory=dict)
    shared_inputs: Inputs = field(default_factory=dict)
    cwd: str = ""
    warnings: list[tuple[str, type[Warning]]] = field(default_factory=list)


def run_task(
    context: TaskContext, task: Task, advance: Callable[[int], None] = lambda count: None
) -> TaskResult:
    if context.staging and not context.staging.is_dir():
        reason = f"the worker on {os.uname().nodename} does not see this folder: share it, or use a bucket"
        raise StoreError(reason, file=str(context.store))
    # A new name each time, since a cluster may run a task twice.
    result, shard = TaskResult(context.staging and context.staging / secrets.token_hex(8)), ShardWriter()
    with one_thread(), watching(context.surroundings) as watcher:
        for row, item in build_samples(context, task, result.summary):
            with located(row=row):
                shard.add(item)
            result.summary.n_cut += _is_cut(item)
            advance(1)
            if shard.n_bytes >= context.shard_bytes:
                _save(shard, context.store, result)
                shard = ShardWriter()
        if len(shard):
            _save(shard, context.store, result)
    advance(len(result.summary.left_out))
    result.own_inputs, result.shared_inputs = watcher.own, watcher.shared
    result.cwd = watcher.roots[WORKING_FOLDER]
    return result


@unwatched()
def _save(shard: ShardWriter, store: Path | Bucket, result: TaskResult) -> None:
    if isinstance(store, Bucket):
        with tempfile.TemporaryDirectory() as folder:
            entry = shard.save(Path(folder))
            data = archive(Path(folder, entry.name))
        store.write(f"{SHARDS}/{entry.name}{SUFFIX}", data)
        result.uploaded_bytes.append(len(data))
    else:
        assert result.folder is not None
        entry = shard.save(result.folder / str(len(result.summary.shards)))
    result.summary.shards.append(entry)


def build_samples(context: TaskContext, task: Task, summary: TaskSummary) -> Iterator[tuple[int, Any]]:
    """Build a task's samples, and yield each with its row number."""
    dataset = context.dataset if task.held is None else with_held_rows(context.dataset, task.held)
    # The builder is new, so it has cached no file that the task's watcher did not see it read.
    if task.rows is None:
        yield from enumerate(context.contents.builder(dataset))
    elif isinstance(dataset, StreamingDataset):
        stream = context.contents.builder(dataset.unsplit(task.rows), task.row_offset)
        if stream.filter_fn is not None:
            stream.filter_fn = partial(_noting_row, stream.filter_fn)
        skips = Skips(allowed=stream.skip_bad_rows)
        numbers = (row if isinstance(row, int) else row.position for row in task.rows)
        for at, (number, build_row) in enumerate(zip(numbers, stream.row_builders(), strict=True)):
            item, error = skips.attempt(build_row)
            if item is None:
                summary.left_out[at] = error
            else:
                yield number, item
    else:
        assert isinstance(task.rows, range)
        builder = context.contents.builder(dataset, task.row_offset)
        yield from ((index, builder[index]) for index in task.rows)


@transforming()
def _noting_row(filter_fn: RowFilter, row: dict[str, Any]) -> bool:
    """A filter may ask whether the row's file exists, which raises no audit event."""
    note_row(row)
    return filter_fn(row)


def _is_cut(item: object) -> bool:
    keys = ("cut_tokens", "chosen_cut_tokens", "rejected_cut_tokens")
    counts = (item.get(key) for key in keys) if isinstance(item, Mapping) else ()
    return any(any(count) if isinstance(count, list) else bool(count) for count in counts)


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

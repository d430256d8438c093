"""Sizing the tasks of a `prepare`, from a few rows."""

import os
import warnings
from contextlib import suppress
from typing import NamedTuple

from mmdata.store.building.changes.inputs import Inputs
from mmdata.store.building.changes.watching import Watcher, watching
from mmdata.store.building.splitting import TaskSplitter
from mmdata.store.building.tasks import Task, TaskContext, TaskRows, TaskSummary, build_samples
from mmdata.store.format.shards import ShardWriter

_N_PROBES = 8
_LARGE_BYTES = 1 << 20
# What a task aims to write and to read. It sets a worker's memory, and the work that a kill can lose.
_TASK_BYTES = 48 << 20
_TASK_INPUT_BYTES = 256 << 20
_MAX_ROWS = 16_384
_MAX_FETCHED_ROWS = 512
# Small datasets are split too, so that workers have something to share and an edit costs little.
_MIN_TASKS = 64
_MIN_ROWS = 128


class TaskPlan(NamedTuple):
    """`rows_per_task` is an average. `shard_bytes` allows for the media that all rows share."""

    rows_per_task: int
    bytes_per_row: int
    bytes_per_task: int
    shard_bytes: int


def plan_tasks(context: TaskContext, splitter: TaskSplitter) -> tuple[TaskPlan, Inputs]:
    """Build a few samples to learn what a row adds to a shard. Also return the shared inputs they read."""
    with watching(context.surroundings) as watcher:
        rates = _probe(
            context, splitter.spaced_rows(_N_PROBES), watcher, min(context.shard_bytes, _TASK_BYTES)
        )
    # Large media are often named by many rows, which tasks of a few rows would each store again.
    # And if no row was built, all of those were bad ones.
    if rates.written >= _LARGE_BYTES or not rates.written + rates.shared:
        n_rows = min(max(2 * _N_PROBES, (splitter.n_rows or 512) // 16), 256)
        with watching(context.surroundings) as second:
            rates = _probe(context, splitter.first_rows(n_rows), second, context.shard_bytes)
        watcher.shared |= second.shared
    # Else a mesh that fills a shard by itself would be stored once for each row that names it.
    is_crowded = rates.shared >= max(_LARGE_BYTES, context.shard_bytes // 2)
    shard_bytes = context.shard_bytes + rates.shared * is_crowded
    # Where the rows' contents set a task's end, its length varies widely, and it should still fit a shard.
    share = 0.25 if splitter.follows_contents else 0.8
    room = min(_TASK_BYTES + rates.shared, int((shard_bytes - rates.shared) * share))
    rows = min(_most_rows(splitter), room // max(rates.written, 1), _TASK_INPUT_BYTES // max(rates.read, 1))
    return TaskPlan(max(rows, 1), rates.written, rates.shared, shard_bytes), watcher.shared


def _most_rows(splitter: TaskSplitter) -> int:
    if splitter.n_rows is None:
        return _MAX_FETCHED_ROWS
    is_built = isinstance(splitter.dataset, list | tuple)
    return _MAX_ROWS if is_built else min(_MAX_ROWS, max(_MIN_ROWS, splitter.n_rows // _MIN_TASKS))


def is_outgrown(plan: TaskPlan, splitter: TaskSplitter) -> bool:
    """Whether a plan that was made for a small dataset now gives far too many shards."""
    fitting = min(_most_rows(splitter), min(_TASK_BYTES, plan.shard_bytes // 4) // max(plan.bytes_per_row, 1))
    return fitting >= 32 * plan.rows_per_task >= 32 * _MIN_ROWS


class _ByteRates(NamedTuple):
    """The bytes that a row writes and reads, and those that a shard takes besides."""

    written: int
    read: int
    shared: int


def _probe(context: TaskContext, rows: TaskRows, watcher: Watcher, max_bytes: int) -> _ByteRates:
    shard, written, read = ShardWriter(), [0], [0]
    # What goes wrong in a row is for its task to report, in the order of the rows.
    with warnings.catch_warnings(action="ignore"), suppress(Exception):
        for _, item in build_samples(context, Task("", rows), TaskSummary()) if rows else ():
            shard.add(item)
            written.append(shard.n_bytes)
            read.append(_size_of_files(watcher))
            if written[-1] - written[1] >= max_bytes:
                break
    per_row = _bytes_per_row(written)
    return _ByteRates(per_row, _bytes_per_row(read), max(written[-1] - per_row * len(shard), 0))


def _bytes_per_row(totals: list[int]) -> int:
    """Return the bytes per row, going by the later rows, since the first also pay for what is shared."""
    n_rows = len(totals) - 1
    if n_rows < 2:
        return totals[-1]
    n_first = n_rows // 2 if n_rows > _N_PROBES else 1
    return (totals[-1] - totals[n_first]) // (n_rows - n_first)


def _size_of_files(watcher: Watcher) -> int:
    paths = {each.path(watcher.roots) for each in watcher.own | watcher.shared if each.kind == "file"}
    return sum(map(os.path.getsize, filter(os.path.isfile, paths)))

"""Splitting rows into tasks. It depends on the data alone, so shards do not depend on the workers."""

import math
import secrets
import warnings
from collections.abc import Iterable, Iterator, Sized
from contextlib import suppress
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from torch.utils.data import IterableDataset

from mmdata.datasets.streaming import StreamingDataset
from mmdata.datasets.wrappers import map_leaves
from mmdata.errors import DataError
from mmdata.io.rows.rows import FetchedRow, Rows
from mmdata.store.building.fingerprint import fingerprint
from mmdata.store.building.inputs import FileWatcher, InputFiles, watching
from mmdata.store.building.tasks import TaskContext, TaskRows, TaskSummary, build_samples
from mmdata.store.format.shards import ShardWriter

_N_PROBES = 8
_LARGE_BYTES = 1 << 20
# What a task aims to write and to read. It sets a worker's memory, and the work that a kill can lose.
_TASK_BYTES = 48 << 20
_TASK_INPUT_BYTES = 256 << 20
_MAX_ROWS = 16_384
_MAX_FETCHED_ROWS = 1024
# Small datasets are split too, so that workers have something to share.
_MIN_TASKS = 32
_MIN_ROWS = 128


class TaskPlan(NamedTuple):
    rows_per_task: int
    bytes_per_row: int
    bytes_per_task: int
    shard_bytes: int


class TaskSplitter:
    """Splits a dataset's rows into tasks. `dataset` is all that a task needs beside its rows."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.n_rows: int | None = None
        self._fetched: Iterator[FetchedRow] | None = None
        if isinstance(dataset, StreamingDataset):
            if isinstance(rows := dataset.rows, Rows):
                self.n_rows = len(rows.numbers)
                self.dataset = dataset.unsplit(range(self.n_rows))
            else:
                self._fetched = rows.fetch()
                self.dataset = dataset.unsplit([])
        elif isinstance(dataset, Sized) and _is_indexed(dataset):
            self.n_rows = len(dataset)
        elif isinstance(dataset, Iterable) and not isinstance(dataset, str | bytes | dict):
            # Under a launcher, a stream would give only this rank's share.
            self.dataset = map_leaves(
                dataset, lambda leaf: leaf.unsplit() if isinstance(leaf, StreamingDataset) else leaf
            )
        else:
            raise DataError(f"prepare takes a dataset or a list of samples, not a {type(dataset).__name__}")

    @property
    def is_splittable(self) -> bool:
        return self.n_rows is not None or self._fetched is not None

    @property
    def is_fetched(self) -> bool:
        """Whether its rows are known only by reading them, and so are not in its fingerprint."""
        return self._fetched is not None

    def spaced_rows(self) -> TaskRows:
        if self._fetched is not None:
            return self._peek(self._fetched, _N_PROBES)
        return range(0, self.n_rows or 0, math.ceil((self.n_rows or 1) / _N_PROBES))

    def neighbouring_rows(self) -> TaskRows:
        """Return the first rows, few enough that building them twice costs little of the whole."""
        if self._fetched is not None:
            return self._peek(self._fetched, 4 * _N_PROBES)
        n_rows = self.n_rows or 0
        return range(min(n_rows, max(2 * _N_PROBES, n_rows // 16), 256))

    def _peek(self, fetched: Iterator[FetchedRow], count: int) -> list[FetchedRow]:
        first = _next_rows(fetched, count)
        self._fetched = chain(first, fetched)
        return first

    def tasks(self, plan: TaskPlan) -> Iterator[tuple[str, TaskRows]]:
        """Yield each task's key and rows. A key means the same rows in any run with this fingerprint."""
        if self._fetched is not None:
            while rows := _next_rows(self._fetched, plan.rows_per_task):
                yield fingerprint([tuple(row) for row in rows]).digest or secrets.token_hex(16), rows
        elif self.n_rows is None:
            yield "all", None
        elif n_tasks := self.n_tasks(plan):
            bounds = (self.n_rows * task // n_tasks for task in range(n_tasks + 1))
            yield from ((f"{start}-{stop}", range(start, stop)) for start, stop in pairwise(bounds))

    def n_tasks(self, plan: TaskPlan) -> int:
        n_rows = self.n_rows or 0
        needed = math.ceil(n_rows / plan.rows_per_task)
        if isinstance(self.dataset, list | tuple) or not n_rows:
            return needed
        wanted = max(needed, min(_MIN_TASKS, math.ceil(n_rows / _MIN_ROWS)))
        # A few tasks share out evenly only if they are a power of two.
        return min(n_rows, 1 << (wanted - 1).bit_length()) if wanted < _MIN_TASKS else wanted


def _is_indexed(dataset: object) -> bool:
    return hasattr(dataset, "__getitem__") and not isinstance(dataset, IterableDataset | str | bytes | dict)


def _next_rows(fetched: Iterator[FetchedRow], count: int) -> list[FetchedRow]:
    rows, n_bytes = [], 0
    for row in islice(fetched, min(count, _MAX_FETCHED_ROWS)):
        rows.append(row)
        if (n_bytes := n_bytes + _bytes_in(row.cells)) >= _TASK_BYTES:
            break
    return rows


def _bytes_in(cell: object) -> int:
    if isinstance(cell, dict | list):
        return sum(map(_bytes_in, cell.values() if isinstance(cell, dict) else cell))
    return len(cell) if isinstance(cell, str | bytes) else getattr(cell, "nbytes", 8)


def plan_tasks(context: TaskContext, splitter: TaskSplitter) -> tuple[TaskPlan, InputFiles]:
    """Size the tasks, by building a few samples to learn what a row adds to a shard and what rows share."""
    with watching(context.store, context.data_files) as watcher:
        rates = _probe(context, splitter.spaced_rows(), watcher, min(context.shard_bytes, _TASK_BYTES))
    if rates.written >= _LARGE_BYTES:
        # Large media are often named by many rows, which tasks of a few rows would each store again.
        with watching(context.store, context.data_files) as second:
            rates = _probe(context, splitter.neighbouring_rows(), second, context.shard_bytes)
        watcher.inputs.files |= second.inputs.files
    # Else a mesh that fills a shard by itself would be stored once for each row that names it.
    is_crowded = rates.shared >= max(_LARGE_BYTES, context.shard_bytes // 2)
    shard_bytes = context.shard_bytes + rates.shared * is_crowded
    room = min(_TASK_BYTES + rates.shared, (shard_bytes - rates.shared) * 4 // 5)
    rows = min(_MAX_ROWS, room // max(rates.written, 1), _TASK_INPUT_BYTES // max(rates.read, 1))
    return TaskPlan(max(rows, 1), rates.written, rates.shared, shard_bytes), watcher.inputs


class _ByteRates(NamedTuple):
    """The bytes that a row writes and reads, and those that a shard takes besides."""

    written: int
    read: int
    shared: int


def _probe(context: TaskContext, task_rows: TaskRows, watcher: FileWatcher, max_bytes: int) -> _ByteRates:
    shard, written, read = ShardWriter(), [0], [0]
    # What goes wrong in a row is for its task to report, in the order of the rows.
    with warnings.catch_warnings(action="ignore"), suppress(Exception):
        for _, item in build_samples(context, task_rows, TaskSummary(), watcher) if task_rows else ():
            shard.add(item)
            written.append(shard.n_bytes)
            read.append(_size_of_files(watcher.inputs))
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


def _size_of_files(inputs: InputFiles) -> int:
    """Sum the sizes of the files that were read, except for mapped tensors, which are read only in part."""
    files = (Path(file) for file in inputs.files if not file.endswith(".memmap"))
    return sum(file.stat().st_size for file in files if file.is_file())

"""Splitting rows into tasks. It depends on the data alone, so shards do not depend on the workers.

A task ends after a row whose digest is below a threshold. An edit then moves no boundary but its own.
"""

import math
from collections.abc import Iterable, Iterator, Sized
from functools import partial
from itertools import chain, islice, pairwise
from typing import Any, Literal

import xxhash
from torch.utils.data import IterableDataset

from mmdata.datasets.row_dataset import RowDataset
from mmdata.datasets.selection import Selection
from mmdata.datasets.streaming import StreamingDataset
from mmdata.datasets.wrappers import map_leaves
from mmdata.errors import DataError
from mmdata.io.rows.rows import FetchedRow, Rows
from mmdata.store.building.changes.fingerprint import row_digests
from mmdata.store.building.sources import Item, has_known_rows, items_of, rows_of
from mmdata.store.building.tasks import Task, TaskRows

# How the numbers of rows shape a shard: through a stored draw, in its records, or not at all.
Numbering = Literal["absolute", "relative", "none"]

# Times the average length. Only a long run of equal rows gets so far.
_LONGEST_TASK = 16
_MAX_FETCHED_BYTES = 96 << 20


class TaskSplitter:
    """Splits a dataset's rows into tasks.

    Attributes:
        dataset: All that a task needs beside its rows.
        undecided: The selection of a dataset that has yet to find its bad rows, which the tasks then do.
    """

    def __init__(self, dataset: Any) -> None:
        self.undecided = undecided_selection(dataset)
        self.dataset = dataset = (self.undecided and self.undecided.pending) or dataset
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
        """Whether its rows can be read only once, and in order."""
        return self._fetched is not None

    @property
    def follows_contents(self) -> bool:
        return self.is_fetched or has_known_rows(self.dataset)

    def spaced_rows(self, count: int) -> TaskRows:
        if self._fetched is not None:
            return self.first_rows(count)
        return range(0, self.n_rows or 0, math.ceil((self.n_rows or 1) / count))

    def first_rows(self, count: int) -> TaskRows:
        if self._fetched is None:
            return range(min(self.n_rows or 0, count))
        first = list(islice(self._fetched, count))
        self._fetched = chain(first, self._fetched)
        return first

    def tasks(self, rows_per_task: int, numbering: Numbering) -> Iterator[Task]:
        """Yield the tasks in order. A key means the same samples in any run with the same recipe."""
        # A few rows stay together, so that the media which they share are stored once.
        is_few = len(self.first_rows(rows_per_task // 2 + 1) or ()) <= rows_per_task // 2
        chunks = partial(_chunks, average=1 << 64 if is_few else rows_per_task)
        if self._fetched is not None:
            for items, rows in chunks(map(_fetched_item, self._fetched)):
                yield _task(items, rows, numbering)
        elif self.n_rows is None:
            yield Task("all", None)
        elif self.follows_contents:
            for items, at in chunks(
                zip(items_of(self.dataset, self.n_rows), range(self.n_rows), strict=True)
            ):
                yield _task(items, range(at[0], at[-1] + 1), numbering)
        elif n_tasks := math.ceil(self.n_rows / rows_per_task):
            bounds = (self.n_rows * task // n_tasks for task in range(n_tasks + 1))
            yield from (Task(f"{start}-{stop}", range(start, stop)) for start, stop in pairwise(bounds))


def undecided_selection(dataset: Any) -> Selection | None:
    """Return the dataset's selection, if building its samples would also tell which rows it skips."""
    if not isinstance(dataset, RowDataset) or rows_of(dataset) is None:
        return None
    pending = dataset.selection.pending
    is_same = pending is not None and pending.pipeline is dataset.pipeline and pending.seed == dataset.seed
    return dataset.selection if is_same else None


def _is_indexed(dataset: object) -> bool:
    return hasattr(dataset, "__getitem__") and not isinstance(dataset, IterableDataset | str | bytes | dict)


def _fetched_item(row: FetchedRow) -> tuple[Item, FetchedRow]:
    (digest,) = row_digests([row.cells])
    return Item(digest, None, row.number), row


def _chunks(pairs: Iterable[tuple[Item, Any]], average: int) -> Iterator[tuple[list[Item], list[Any]]]:
    threshold = ((1 << 64) // average - 1).to_bytes(8) + b"\xff" * 8
    items, rows, n_bytes, last_end = [], [], 0, None
    for item, row in pairs:
        items.append(item)
        rows.append(row)
        n_bytes += _bytes_in(row.cells) if isinstance(row, FetchedRow) else 0
        # A row that is repeated would otherwise end a task each time.
        is_end = item.digest <= threshold and (item.digest != last_end or average == 1)
        if is_end or len(items) == _LONGEST_TASK * average or n_bytes >= _MAX_FETCHED_BYTES:
            yield items, rows
            items, rows, n_bytes, last_end = [], [], 0, item.digest
    if items:
        yield items, rows


def _bytes_in(cell: object) -> int:
    if isinstance(cell, dict | list):
        return sum(map(_bytes_in, cell.values() if isinstance(cell, dict) else cell))
    return len(cell) if isinstance(cell, str | bytes) else getattr(cell, "nbytes", 8)


def _task(items: list[Item], rows: TaskRows, numbering: Numbering) -> Task:
    digests, places, numbers = zip(*items, strict=True)
    offset = numbers[0] if numbering == "relative" and None not in numbers else 0
    relative = () if numbering == "none" else [each if each is None else each - offset for each in numbers]
    return Task(
        xxhash.xxh3_128_hexdigest(b"".join(digests) + repr((places, relative)).encode()), rows, offset
    )

"""Samples in order, shared out over ranks and loader workers."""

import copy
import os
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self

import torch.distributed
from torch.utils.data import IterableDataset, get_worker_info

from mmdata.datasets.pipeline import HasPipeline, Pipeline
from mmdata.datasets.sample import RandomKey, RowFilter, Sample
from mmdata.datasets.skips import Skips
from mmdata.errors import DataError
from mmdata.io.rows.rows import Reading, Rows, StreamedRows, origin
from mmdata.reprs import counted


class StreamingDataset(HasPipeline, IterableDataset[Sample]):
    """What a builder returns for `streaming=True`. Each row goes to exactly one worker of one rank.

    Attributes:
        split_by_rank: Set it to False under a trainer that shares out batches itself, as transformers' does.
        skipped: The errors of the rows that this process left out in its last pass.
    """

    def __init__(
        self,
        rows: Rows | StreamedRows,
        pipeline: Pipeline,
        *,
        filter_fn: RowFilter | None,
        skip_bad_rows: bool,
        seed: int,
    ) -> None:
        super().__init__()
        self.rows = rows
        self.pipeline = pipeline
        self.filter_fn = filter_fn
        self.skip_bad_rows = skip_bad_rows
        self.seed = seed
        self.split_by_rank = True
        self.skipped: list[DataError] = []
        self._inherited_rank: tuple[int, int] | None = None

    def unsplit(self, rows: Any = None) -> Self:
        """A stream that gives all its rows on any rank, or only these: a range, or fetched rows."""
        stream = copy.copy(self)
        stream.rows = self.rows if rows is None else self.rows.part(rows)
        stream._inherited_rank, stream.split_by_rank, stream.skipped = None, False, []
        return stream

    def row_builders(self, reader: int = 0, n_readers: int = 1) -> Iterator[Callable[[], Sample | None]]:
        """For each of a reader's rows, a function that gives its sample, or None if it is filtered out."""
        return (partial(self._build, *numbered) for numbered in self.rows.share(reader, n_readers))

    def _build(self, number: int, reading: Reading) -> Sample | None:
        with reading as row:
            is_wanted = self.filter_fn is None or self.filter_fn(row)
            return self.pipeline(row, RandomKey(self.seed, self.epoch, number)) if is_wanted else None

    def __iter__(self) -> Iterator[Sample]:
        rank, n_ranks = self._rank() if self.split_by_rank else (0, 1)
        worker = get_worker_info()
        worker_id, n_workers = (worker.id, worker.num_workers) if worker else (0, 1)
        skips = Skips(allowed=self.skip_bad_rows)
        self.skipped = skips.errors
        for build in self.row_builders(worker_id * n_ranks + rank, n_workers * n_ranks):
            sample = None
            with skips.watching():
                sample = build()
            if sample is not None:
                yield sample
            elif len(skips.errors) == 1:
                warnings.warn(f"skipping bad rows. The first: {skips.errors[0]}", stacklevel=1)
        skips.report()

    def _rank(self) -> tuple[int, int]:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return self._inherited_rank or (int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask.
        return {**vars(self), "_inherited_rank": self._rank() if self.split_by_rank else None}

    def __repr__(self) -> str:
        rows = counted(len(self.rows.numbers), "row") if isinstance(self.rows, Rows) else "uncounted rows"
        return f"StreamingDataset({rows}{origin(self.rows)})"

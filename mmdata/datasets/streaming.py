"""Samples in order, shared out over ranks and loader workers."""

import copy
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Self

import torch.distributed
from torch.utils.data import IterableDataset, get_worker_info

from mmdata.datasets.pipeline import HasPipeline, Pipeline
from mmdata.datasets.sample import RandomKey, RowFilter, Sample
from mmdata.datasets.skips import Skips
from mmdata.errors import DataError, DataLossWarning
from mmdata.io.rows.rows import Reading, Rows, StreamedRows, origin
from mmdata.reprs import counted


class StreamingDataset(HasPipeline, IterableDataset[Sample]):
    """What a builder returns for `streaming=True`. Each row goes to exactly one worker of one rank.

    Attributes:
        split_by_rank: Set it to False under a trainer that shares out batches itself, as transformers' does.
        even_ranks: Set it to True to give all ranks equally many samples and batches. Every rank then reads
            every row, and a rank that would be short repeats one sample for each worker, with a warning.
        skipped: The errors of the rows that this process left out in its last pass.
    """

    even_ranks = False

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
        if n_ranks > 1 and self.even_ranks:
            yield from self._even_share(rank, n_ranks, self.rows.share(worker_id, n_workers), skips)
        else:
            if n_ranks > 1 and worker_id == 0:
                self._warn_if_uneven(n_ranks)
            yield from self._samples(
                self.row_builders(worker_id * n_ranks + rank, n_workers * n_ranks), skips
            )
        skips.report()

    def _samples(self, builders: Iterable[Callable[[], Sample | None]], skips: Skips) -> Iterator[Sample]:
        for build in builders:
            sample = None
            with skips.watching():
                sample = build()
            if sample is not None:
                yield sample
            elif len(skips.errors) == 1:
                warnings.warn(f"skipping bad rows. The first: {skips.errors[0]}", stacklevel=1)

    def _even_share(
        self, rank: int, n_ranks: int, rows: Iterable[tuple[int, Reading]], skips: Skips
    ) -> Iterator[Sample]:
        """Deal out the samples in turn. Each rank counts them all, so the ranks need not talk."""
        n_samples = 0
        spare: Sample = {}

        def build(number: int, reading: Reading) -> Sample | None:
            # Only building a row tells whether it is skipped.
            if self.skip_bad_rows or n_samples % n_ranks == rank or n_samples in (0, rank - 1):
                return self._build(number, reading)
            if self.filter_fn is None:
                return {}
            with reading as row:
                return {} if self.filter_fn(row) else None

        for sample in self._samples((partial(build, *numbered) for numbered in rows), skips):
            if n_samples % n_ranks == rank:
                yield sample
            elif n_samples in (0, rank - 1):  # So the ranks repeat different samples, if there are enough.
                spare = sample
            n_samples += 1
        if 0 < n_samples % n_ranks <= rank:
            reason = f"{counted(n_samples, 'sample')} cannot be shared evenly by {n_ranks} ranks"
            warnings.warn(f"rank {rank} repeats a sample, since {reason}", DataLossWarning, stacklevel=1)
            yield spare

    def _warn_if_uneven(self, n_ranks: int) -> None:
        if self.filter_fn is not None or self.skip_bad_rows:
            cause = "may get unequal numbers of samples, since each filters or skips its own rows"
        elif not isinstance(self.rows, Rows):
            cause = "may get unequal numbers of samples, since the stream's rows are not counted"
        elif len(self.rows.numbers) % n_ranks:
            cause = f"get unequal numbers of samples from {counted(len(self.rows.numbers), 'row')}"
        else:
            return
        warnings.warn(
            f"the {n_ranks} ranks {cause}. Training hangs when one rank runs out before the others: "
            "set dataset.even_ranks = True, or stop after a number of steps that every rank reaches",
            stacklevel=1,
        )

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

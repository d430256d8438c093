"""Samples in order, shared out over ranks and loader workers."""

import copy
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch.distributed
from torch.utils.data import IterableDataset, get_worker_info

from mmdata.datasets.epoch import HasEpoch
from mmdata.datasets.sample import RandomKey, RowFilter, Sample
from mmdata.datasets.skips import Skips
from mmdata.errors import DataError
from mmdata.io.rows.rows import Rows, StreamedRows, origin
from mmdata.reprs import counted


class StreamingDataset(HasEpoch, IterableDataset[Sample]):
    """What a builder returns for `streaming=True`. Each row goes to exactly one worker of one rank.

    Attributes:
        split_by_rank: Set it to False under a trainer that shares out batches itself, as transformers' does.
        skipped: The errors of the rows that this process left out in its last pass.
    """

    def __init__(
        self,
        rows: Rows | StreamedRows,
        make_sample: Callable[[dict[str, Any], RandomKey], Sample],
        *,
        filter_fn: RowFilter | None,
        skip_bad_rows: bool,
        seed: int,
    ) -> None:
        super().__init__()
        self._rows = rows
        self._make_sample = make_sample
        self._filter_fn = filter_fn
        self._skip_bad_rows = skip_bad_rows
        self._inherited_rank: tuple[int, int] | None = None
        self._part_skips: Skips | None = None
        self.seed = seed
        self.split_by_rank = True
        self.skipped: list[DataError] = []

    def _part(self, rows: Any) -> tuple["StreamingDataset", Skips]:
        """A stream of all these rows on any rank, and what gets its skipped rows in place of warnings."""
        part = copy.copy(self)
        part._rows = self._rows.part(rows)
        part._part_skips = Skips(allowed=self._skip_bad_rows)
        part._inherited_rank, part.split_by_rank, part.skipped = None, False, []
        return part, part._part_skips

    def __iter__(self) -> Iterator[Sample]:
        rank, n_ranks = self._rank() if self.split_by_rank else (0, 1)
        worker = get_worker_info()
        worker_id, n_workers = (worker.id, worker.num_workers) if worker else (0, 1)
        skips = self._part_skips or Skips(allowed=self._skip_bad_rows)
        self.skipped = skips.errors
        for number, reading in self._rows.share(worker_id * n_ranks + rank, n_workers * n_ranks):
            sample = None
            with skips.watching(), reading as row:
                if self._filter_fn is None or self._filter_fn(row):
                    sample = self._make_sample(row, (self.seed, self.epoch, number))
            if sample is not None:
                yield sample
            elif len(skips.errors) == 1 and not self._part_skips:
                warnings.warn(f"skipping bad rows. The first: {skips.errors[0]}", stacklevel=1)
        if not self._part_skips:
            skips.report()

    def _rank(self) -> tuple[int, int]:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return self._inherited_rank or (int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask.
        return {**vars(self), "_inherited_rank": None if self._part_skips else self._rank()}

    def __repr__(self) -> str:
        rows = counted(len(self._rows.numbers), "row") if isinstance(self._rows, Rows) else "uncounted rows"
        return f"StreamingDataset({rows}{origin(self._rows)})"

"""What all datasets over rows share: opening the source, filtering, skipping, and streaming."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from torch.utils.data import Dataset

from mmdata.datasets.epoch import HasEpoch
from mmdata.datasets.sample import RandomKey as RandomKey
from mmdata.datasets.sample import RowFilter as RowFilter
from mmdata.datasets.sample import Sample, checked_index
from mmdata.datasets.skips import Skips
from mmdata.datasets.streaming import StreamingDataset
from mmdata.errors import DataError, located
from mmdata.io.rows.rows import Rows, origin
from mmdata.io.rows.source import open_rows
from mmdata.progress import with_progress
from mmdata.reprs import counted


class RowDataset(HasEpoch, Dataset[Sample]):
    """A subclass implements `_sample`, and sets what that needs before it calls this constructor.

    With `streaming=True`, the constructor gives a `StreamingDataset` of the same samples instead. A loader
    tells the two kinds apart by class, so one object cannot be both.

    Attributes:
        skipped: The error of each row that `on_error="skip"` left out.
    """

    _stream: StreamingDataset

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        dataset = super().__new__(cls)
        if not options.get("streaming"):
            return dataset
        cls.__init__(dataset, *arguments, **options)
        return vars(dataset).pop("_stream")

    def __init__(
        self,
        *,
        source: Any,
        filter_fn: RowFilter | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        seed: int = 0,
        streaming: bool = False,
        **options: Any,
    ) -> None:
        if on_error not in ("raise", "skip"):
            raise DataError(f"on_error must be 'raise' or 'skip', not {on_error!r}")
        if filter_fn is not None and not callable(filter_fn):
            raise DataError(f"filter_fn must be a function of a row, not {filter_fn!r:.80}")
        super().__init__()
        skip = on_error == "skip"
        rows = open_rows(source, streaming=streaming, allow_bad_rows=skip, **options)
        with located(file=rows.first_file):
            if not (columns := rows.column_names):
                raise DataError("there are no rows, or none that can be read")
            self._check_columns(columns)
        if streaming:
            self._stream = StreamingDataset(
                rows, self._sample, filter_fn=filter_fn, skip_bad_rows=skip, seed=seed
            )
            return
        if not isinstance(rows, Rows):
            raise DataError("the source is an IterableDataset: pass streaming=True")
        if not len(rows.numbers):
            raise DataError("there are no rows", file=rows.first_file)
        self.seed = seed
        self.skipped: list[DataError] = []
        self._rows = rows
        self._numbers = rows.numbers
        if filter_fn is not None or skip:
            self._select(filter_fn, skip)

    def _sample(self, row: dict[str, Any], key: RandomKey) -> Sample:
        raise NotImplementedError

    def _check_columns(self, columns: list[str]) -> None:
        """Raise DataError if rows with these columns cannot be read."""

    def _with_row(self, index: int, use: Callable[[dict[str, Any], RandomKey], Any]) -> Any:
        number = int(self._numbers[checked_index(index, len(self))])
        with self._rows.reading(number) as row:
            return use(row, (self.seed, self.epoch, number))

    def _select(self, filter_fn: RowFilter | None, skip_bad_rows: bool) -> None:
        """Decide on every row now, so that the length is true and no row ever stands in for another."""
        kept = np.zeros(len(self._numbers), dtype=bool)
        skips = Skips(allowed=skip_bad_rows)
        for index in with_progress(range(len(kept)), "Checking rows"):
            with skips.watching():
                wanted = filter_fn is None or self._with_row(index, lambda row, _: filter_fn(row))
                if wanted and skip_bad_rows:
                    self[index]
                kept[index] = bool(wanted)
        self._numbers = self._numbers[kept]
        self.skipped = skips.errors
        skips.report()

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: int) -> Sample:
        sample: Sample = self._with_row(index, self._sample)
        return sample

    def __repr__(self) -> str:
        skipped = f", {len(self.skipped):,} skipped" if self.skipped else ""
        return f"{type(self).__name__}({counted(len(self), 'sample')}{origin(self._rows)}{skipped})"

"""What all datasets over rows share: opening the source, filtering, skipping, and naming the row in errors."""

import warnings
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from torch.utils.data import Dataset

from mmdata.datasets.sample import Sample, checked_index
from mmdata.errors import DataError, located
from mmdata.io.rows.source import open_rows
from mmdata.progress import with_progress

RowFilter = Callable[[dict[str, Any]], bool]
# The seed, the epoch and the row's number: all that a random draw may depend on.
RandomKey = tuple[int, int, int]


class RowDataset(Dataset[Sample]):
    """A subclass implements `_sample`, and sets what that needs before it calls this constructor.

    Attributes:
        skipped: The error of each row that `on_error="skip"` left out.
    """

    def __init__(
        self,
        *,
        source: Any,
        filter_fn: RowFilter | None = None,
        split: str = "train",
        on_error: Literal["raise", "skip"] = "raise",
        seed: int = 0,
        **load_dataset_kwargs: Any,
    ) -> None:
        if on_error not in ("raise", "skip"):
            raise DataError(f"on_error must be 'raise' or 'skip', not {on_error!r}")
        self.seed = seed
        self.epoch = 0
        self.skipped: list[DataError] = []
        self._rows = open_rows(source, split=split, allow_bad_rows=on_error == "skip", **load_dataset_kwargs)
        if not len(self._rows):
            raise DataError(f"there are no rows in {source!r:.200}")
        tables = self._rows.columns_by_file()
        with located(file=tables[0][1]):
            self._check_columns(list({column: None for columns, _ in tables for column in columns}))
        self._numbers = self._rows.numbers
        if filter_fn is not None or on_error == "skip":
            self._select(filter_fn, skip_bad_rows=on_error == "skip")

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
        for index in with_progress(range(len(kept)), "Checking rows"):
            try:
                wanted = filter_fn is None or self._with_row(index, lambda row, _: filter_fn(row))
                if wanted and skip_bad_rows:
                    self[index]
                kept[index] = bool(wanted)
            except DataError as error:
                if not skip_bad_rows:
                    raise
                # A copy, since the traceback would keep the row's images alive.
                self.skipped.append(
                    DataError(error.reason, row=error.row, column=error.column, file=error.file)
                )
        self._numbers = self._numbers[kept]
        if self.skipped:
            summary = f"skipped {len(self.skipped)} of {len(kept)} rows (see dataset.skipped)"
            warnings.warn(f"{summary}. The first: {self.skipped[0]}", stacklevel=3)

    def set_epoch(self, epoch: int) -> None:
        """Give random mesh transforms fresh draws. Call it before a loader starts its workers."""
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: int) -> Sample:
        sample: Sample = self._with_row(index, self._sample)
        return sample

    def __repr__(self) -> str:
        skipped = f", {len(self.skipped)} skipped" if self.skipped else ""
        return f"{type(self).__name__}({len(self)} samples{skipped})"

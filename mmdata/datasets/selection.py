"""Which of its rows a dataset keeps."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from mmdata.datasets.skips import Skips, report_skipped
from mmdata.datasets.streaming import StreamingDataset
from mmdata.errors import DataError
from mmdata.progress import with_progress

# The positions of rows that have no sample, each with its error if it is a bad one.
LeftOut = Mapping[int, DataError | None]
Outcome = tuple[np.ndarray, dict[int, DataError]]


class Selection:
    """The rows that pass the filter and are not skipped. Copies of a dataset share it.

    All rows are decided on before any is read, so that the length is true and no row stands in for another.

    Attributes:
        pending: A stream of the rows that are yet to be built once: on first use, or by `prepare`.
    """

    def __init__(self, numbers: np.ndarray) -> None:
        self._numbers, self._n_rows = numbers, len(numbers)
        self._errors: dict[int, DataError] = {}
        self.pending: StreamingDataset | None = None

    @property
    def numbers(self) -> np.ndarray:
        if self.pending is not None:
            builders = self.pending.row_builders()
            self.settle(self.try_each(lambda _: next(builders)(), skips_bad_rows=True))
        return self._numbers

    @property
    def outcome(self) -> Outcome:
        """The numbers of the rows that are kept, and the errors of the bad ones by their numbers."""
        return self.numbers, self._errors

    @outcome.setter
    def outcome(self, outcome: Outcome) -> None:
        (self._numbers, self._errors), self.pending = outcome, None

    def try_each(self, keeps: Callable[[int], object], *, skips_bad_rows: bool) -> LeftOut:
        left_out: dict[int, DataError | None] = {}
        skips = Skips(allowed=skips_bad_rows)
        for position in with_progress(range(len(self._numbers)), "Checking rows"):
            is_kept, error = skips.attempt(partial(keeps, position))
            if not is_kept:
                left_out[position] = error
        return left_out

    def leave_out(self, rows: LeftOut) -> None:
        errors = {int(self._numbers[at]): error for at, error in rows.items() if error is not None}
        self.outcome = (
            np.delete(self._numbers, np.fromiter(rows, int)),
            dict(sorted((self._errors | errors).items())),
        )

    def settle(self, rows: LeftOut) -> None:
        """Leave out the last rows, and warn of all the bad ones."""
        self.leave_out(rows)
        report_skipped(list(self._errors.values()), self._n_rows)

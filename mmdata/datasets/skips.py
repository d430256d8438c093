"""The bad rows that `on_error="skip"` leaves out."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from mmdata.errors import Code, DataError, DataLossWarning
from mmdata.io.rows.source import bad_rows_are_tolerated

T = TypeVar("T")


class Skips:
    def __init__(self, *, allowed: bool) -> None:
        self._only_lists = bad_rows_are_tolerated.get()
        self._allowed = allowed or self._only_lists
        self._n_rows = 0
        self.errors: list[DataError] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Wrap the work on one row, and record its DataError if skipping is allowed."""
        self._n_rows += 1
        try:
            yield
        except DataError as error:
            if not self._allowed:
                raise
            # The rows that are left out must not depend on the network's state.
            if error.code == Code.NETWORK_FAULT and not self._only_lists:
                error.reason += (
                    ". A network fault may pass, so the row is not skipped: run again, "
                    "or leave the row out with filter_fn"
                )
                raise
            # A copy, since the traceback would keep the row's images alive.
            self.errors.append(
                DataError(error.reason, row=error.row, column=error.column, file=error.file, code=error.code)
            )

    def attempt(self, work: Callable[[], T]) -> tuple[T | None, DataError | None]:
        """Return the result of the work on one row, or else its error if that is skipped."""
        with self.watching():
            return work(), None
        return None, self.errors[-1]

    def report(self) -> None:
        report_skipped(self.errors, self._n_rows)


def report_skipped(errors: Sequence[DataError], n_rows: int) -> None:
    if errors:
        summary = f"skipped {len(errors)} of {n_rows} rows (see dataset.skipped)"
        warnings.warn(f"{summary}. The first: {errors[0]}", DataLossWarning, stacklevel=1)

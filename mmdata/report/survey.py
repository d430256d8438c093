"""One pass over each split, which fills a report."""

import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from itertools import islice
from typing import Any

from mmdata.batching.packed import PackedDataset
from mmdata.datasets.mixed import MixedDataset
from mmdata.datasets.row_dataset import RowDataset
from mmdata.errors import DataError, StoreError
from mmdata.io.rows.source import tolerating_bad_rows
from mmdata.progress import progress
from mmdata.report.checks import Checks, ModelRequirements, NoTokenizer
from mmdata.report.examples import Examples
from mmdata.report.findings import Remark, Report, Split
from mmdata.report.media import MediaCache
from mmdata.report.spans import decoder_of
from mmdata.report.split_reader import Ledger, SplitReader
from mmdata.report.watching import count_rows, parts_of_dataset, visits
from mmdata.store.building.tasks import one_thread

# The report names the rows of these.
_SUPERSEDED_WARNINGS = re.compile(r"samples are being cut|skipped \d+ of \d+ rows")
_MOST_NOTES = 30


@dataclass(frozen=True)
class Scope:
    """How many rows of each dataset to read, and how many of each split to show."""

    limit: int | None = None
    n_examples: int = 3
    with_pictures: bool = False
    with_tokenizer: bool = True


class Survey:
    """Add the training split first. Without `makes_samples`, `transform` only decodes, and may be None."""

    def __init__(
        self,
        report: Report,
        scope: Scope,
        transform: Any,
        max_seq_len: int | None,
        *,
        makes_samples: bool = True,
    ) -> None:
        self._report, self._scope, self._max_seq_len = report, scope, max_seq_len
        self._decode = decoder_of(transform)
        has_tokens = not isinstance(transform, NoTokenizer)
        self._ledger = Ledger(Checks(transform if makes_samples else None), has_tokens)
        self._cache = MediaCache()

    @property
    def has_pairs(self) -> bool:
        return self._ledger.has_pairs

    @property
    def has_mesh_fields(self) -> bool:
        """Whether any mesh so far had a field that was demanded."""
        return self._ledger.checks.has_mesh_fields

    def add_split(self, name: str, build: Callable[[], Any], demands: ModelRequirements) -> None:
        split = Split(name)
        self._report.splits.append(split)
        try:
            with tolerating_bad_rows():
                dataset = build()
            with one_thread():
                self._read(dataset, split, demands)
            if demands.check_dataset is not None and split.checked > split.bad:
                demands.check_dataset(dataset)
        except (DataError, StoreError) as error:
            self.add_fault(name, error)
            if error.row is not None:
                self._report.notes.append(
                    f"the builder of {name} reads rows itself, and stopped at the first bad one"
                )

    def add_fault(self, split: str, error: DataError | StoreError) -> None:
        """One of a whole file or dataset, which may keep its rows from being read."""
        self._ledger.problems.add(Remark.of(error, split))

    def finish(self) -> None:
        self._report.problems = self._ledger.problems.groups()
        self._report.warnings = self._ledger.warnings.groups()

    def _read(self, dataset: Any, split: Split, demands: ModelRequirements) -> None:
        if isinstance(dataset, MixedDataset):
            self._report.notes.append(
                f"{split.name} is a mix: here each row counts once, whatever its weight"
            )
        limit, parts = self._scope.limit, parts_of_dataset(dataset)
        counts = list(map(count_rows, parts))
        n_expected = _total([count if limit is None else min(count or limit, limit) for count in counts])
        reader = SplitReader(split, demands, self._ledger, self._examples(n_expected))
        with progress(f"Inspecting {split.name}", n_expected) as advance:
            for number, part in enumerate(parts):
                n_before = split.checked
                for visit in islice(visits(part, self._cache), limit):
                    reader.add(visit)
                    advance(1)
                if counts[number] is None and (n_read := split.checked - n_before) != limit:
                    counts[number] = n_read
        # A dataset with a filter has met these already.
        left_out = [error for part in parts if isinstance(part, RowDataset) for error in part.skipped]
        for error in left_out:
            reader.add_bad_row(error)
        split.rows = _total([*counts, len(left_out)])
        if not split.checked:
            raise DataError("there are no rows, or the filter keeps none")
        is_packed = isinstance(dataset, PackedDataset)
        max_seq_len = None if demands.is_evaluated else self._max_seq_len
        reader.finish(max_seq_len, dataset.max_seq_len if is_packed else demands.pack_length)

    def _examples(self, n_rows: int | None) -> Examples:
        return Examples(
            self._scope.n_examples,
            n_rows,
            has_tokens=self._ledger.has_tokens,
            decode=self._decode,
            with_pictures=self._scope.with_pictures,
        )


def _total(counts: list[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))


@contextmanager
def reporting_to(report: Report) -> Iterator[None]:
    """Warnings become notes, and what a user's code prints stays out of the report's own output."""

    def note(message: object, *_: Any, **__: Any) -> None:
        text = str(message) if len(report.notes) < _MOST_NOTES else "further warnings are left out"
        if not _SUPERSEDED_WARNINGS.match(str(message)) and text not in report.notes:
            report.notes.append(text)

    with warnings.catch_warnings(), redirect_stdout(sys.stderr):
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = note
        yield

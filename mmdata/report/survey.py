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
from mmdata.config.requirements import ModelRequirements, SampleChecks
from mmdata.datasets.mixed import MixedDataset
from mmdata.datasets.row_dataset import RowDataset
from mmdata.errors import DataError, StoreError
from mmdata.io.rows.source import tolerating_bad_rows
from mmdata.progress import progress
from mmdata.report.examples import Examples
from mmdata.report.findings import Remark, Report, Split
from mmdata.report.media import MediaCache
from mmdata.report.no_tokenizer import NoTokenizer
from mmdata.report.spans import decoder_of
from mmdata.report.split_reader import SplitReader, SurveyState
from mmdata.report.watching import count_rows, datasets_to_read, visits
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
        self._state = SurveyState(SampleChecks(transform if makes_samples else None), has_tokens)
        self._cache = MediaCache()

    @property
    def has_pairs(self) -> bool:
        return self._state.has_pairs

    def add_split(self, name: str, build: Callable[[], Any], requirements: ModelRequirements) -> None:
        split = Split(name)
        self._report.splits.append(split)
        try:
            with tolerating_bad_rows():
                dataset = build()
            with one_thread():
                self._read(dataset, split, requirements)
            if split.checked > split.bad:
                requirements.check_dataset(dataset)
            if not (requirements.is_held_out or split.bad or split.is_partial):
                self._state.checks.check_fields_were_seen(requirements)
        except (DataError, StoreError) as error:
            self.add_fault(name, error)
            if error.row is not None:
                self._report.notes.append(
                    f"the builder of {name} reads rows itself, and stopped at the first bad one"
                )

    def add_fault(self, split: str, error: DataError | StoreError) -> None:
        """One of a whole file or dataset, which may keep its rows from being read."""
        self._state.problems.add(Remark.of(error, split))

    def finish(self) -> None:
        self._report.problems = self._state.problems.groups()
        self._report.warnings = self._state.warnings.groups()

    def _read(self, dataset: Any, split: Split, requirements: ModelRequirements) -> None:
        if isinstance(dataset, MixedDataset):
            self._report.notes.append(
                f"{split.name} is a mix: here each row counts once, whatever its weight"
            )
        limit, parts = self._scope.limit, datasets_to_read(dataset)
        counts = list(map(count_rows, parts))
        n_expected = _total([count if limit is None else min(count or limit, limit) for count in counts])
        reader = SplitReader(split, requirements, self._state, self._examples(n_expected))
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
        max_seq_len = None if requirements.is_evaluated else self._max_seq_len
        reader.finish(max_seq_len, dataset.max_seq_len if is_packed else requirements.pack_length)

    def _examples(self, n_rows: int | None) -> Examples:
        return Examples(
            self._scope.n_examples,
            n_rows,
            has_tokens=self._state.has_tokens,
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

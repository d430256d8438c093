"""The start of an inspection, which needs no torch: a wrong path or config is reported at once."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from mmdata.config.config import read_config
from mmdata.config.credentials import hide_in_urls
from mmdata.config.text import parse_override
from mmdata.errors import Code, DataError, DataLossWarning, StoreError, located
from mmdata.report.findings import Report

_MAX_NOTES = 30


def first_look(source: Path, overrides: Sequence[str]) -> Report:
    """Return a report without rows. Any problem in it would also stop `inspect_source`."""
    with reporting(source) as report:
        require_source(source)
        if is_config(source) and source.is_file():
            read_config(source, overrides, to_train=False)
        elif source.is_file():
            for override in overrides:
                parse_override(override)
    return report


def require_source(source: Path) -> None:
    if not source.exists():
        raise DataError("there is no such data file, config or store", file=source, code=Code.MISSING_SOURCE)


def is_config(source: Path) -> bool:
    return source.suffix.lower() in (".yaml", ".yml")


@contextmanager
def reporting(source: Path) -> Iterator[Report]:
    """Yield a new report. An error in the block becomes one of its problems."""
    report = Report(str(source))
    try:
        with _warnings_as_notes(report), located(code=Code.BAD_CONFIG):
            yield report
    except (DataError, StoreError) as error:
        report.add_problem(error, None)


@contextmanager
def _warnings_as_notes(report: Report) -> Iterator[None]:
    """Turn warnings into the report's notes, and keep what a user's code prints out of its output."""

    def note(message: object, *_: Any, **__: Any) -> None:
        text = (
            hide_in_urls(str(message)) if len(report.notes) < _MAX_NOTES else "further warnings are left out"
        )
        if text not in report.notes:
            report.notes.append(text)

    with warnings.catch_warnings(), redirect_stdout(sys.stderr):
        warnings.simplefilter("always", UserWarning)
        warnings.simplefilter("ignore", DataLossWarning)  # The report names those rows itself.
        warnings.showwarning = note
        yield

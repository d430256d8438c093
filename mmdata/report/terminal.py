"""A report as lines of text. No text of a user's can start a line, so none can pass for the report's own."""

import textwrap
from collections.abc import Iterator
from functools import partial
from itertools import groupby

from mmdata.progress import printable
from mmdata.report import wording
from mmdata.report.findings import Example, Group, Report, Split

# A line, and the name of its colour, "bold" or nothing.
StyledLine = tuple[str, str]

_MAX_CHARACTERS = 400
_MAX_WARNING_LINES = 5
_LABEL_WIDTH = 12
_on_one_line = partial(printable, keep="")


def report_lines(report: Report, width: int, n_examples: int) -> Iterator[StyledLine]:
    return ((_on_one_line(text), style) for text, style in _unescaped_lines(report, width, n_examples))


def _unescaped_lines(report: Report, width: int, n_examples: int) -> Iterator[StyledLine]:
    if proposal := report.proposal:
        yield f"# The file holds {proposal.layout}. This is a config for it:", "bold"
        yield from ((line, "") for line in proposal.config.split("\n"))
    for split in report.splits:
        if split.checked:
            yield from _split_lines(split)
            for example in split.examples[:n_examples]:
                yield from _example_lines(example, width)
    for note in report.notes:
        yield f"Note: {' '.join(note.splitlines())}", "yellow"
    if report.notes:
        yield "", ""
    for group in report.warnings:
        yield from _group_lines(group, "Warning", "yellow", _MAX_WARNING_LINES)
    for group in report.problems:
        yield from _group_lines(group, "Problem", "red", None)
    rows_are_named = any(each.row is not None for g in report.problems + report.warnings for each in g.rows)
    yield wording.verdict(report) + " Rows count from 0." * rows_are_named, "bold" if report.ok else "red"


def _split_lines(split: Split) -> Iterator[StyledLine]:
    yield wording.split_title(split), "bold"
    for name, value in wording.figures(split):
        yield f"  {name:<{_LABEL_WIDTH}} {value}", ""
    if table := [list(map(_on_one_line, cells)) for cells in wording.field_table(split)]:
        yield "", ""
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for number, cells in enumerate(table):
            yield "  " + "   ".join(map(str.ljust, cells, widths)).rstrip(), "" if number else "bold"
    yield "", ""


def _example_lines(example: Example, width: int) -> Iterator[StyledLine]:
    yield f"  {wording.title_of(example)}" + f": {example.summary}" * bool(example.summary), "bold"
    for picture in example.media:
        yield f"    media   | {picture.name}" + f": {picture.size}" * bool(picture.size), ""
    for side, spans in example.texts.items():
        if side:
            yield f"    {side}", "bold"
        for span in spans:
            label, style = ("TRAINED", "green") if span.trained else ("masked ", "")
            text = _on_one_line(_shortened("".join(span.pieces)))
            for line in textwrap.wrap(text, max(width - 14, 20), drop_whitespace=False):
                yield f"    {label} | {line}", style
    yield "", ""


def _shortened(text: str) -> str:
    kept = _MAX_CHARACTERS // 2
    return text if len(text) <= _MAX_CHARACTERS + 20 else f"{text[:kept]} [...] {text[-kept:]}"


def _group_lines(group: Group, kind: str, style: str, max_lines: int | None) -> Iterator[StyledLine]:
    cause, count, lines = wording.describe(group, kind.lower())
    yield f"{kind}: {cause}" + f" ({count})" * bool(count), style
    for data_file, of_file in groupby(lines[:max_lines], lambda line: line.data_file):
        if data_file:
            yield f"  in {data_file}", ""
        for line in of_file:
            rows = line.rows if max_lines is None else textwrap.shorten(line.rows, 80, placeholder=" ...")
            named = {"row" if rows.isdigit() else "rows": rows, "column": line.column, "file": line.file}
            place = ", ".join(f"{name} {value}" for name, value in named.items() if value)
            if text := ": ".join(filter(None, (place, line.reason))):
                yield f"    {text}", ""
    if max_lines is not None and len(lines) > max_lines:
        yield "    and more: --json lists them all", ""
    yield "", ""

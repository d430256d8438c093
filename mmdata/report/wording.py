"""The sentences that the terminal and the page share."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from mmdata.report.findings import Example, FieldRange, Group, Meshes, Report, Split, Spread
from mmdata.report.remarks import cause_of
from mmdata.reprs import counted

SPLIT_TITLES = {"dataset": "Training rows", "eval_dataset": "Held-out rows", "store": "Stored samples"}


class Line(NamedTuple):
    """The rows of one file that have the same fault. `reason` is empty if the cause says it all."""

    data_file: str
    rows: str
    column: str
    file: str
    reason: str


def verdict(report: Report) -> str:
    n_bad, n_checked = sum(each.bad for each in report.splits), sum(each.checked for each in report.splits)
    n_faults = sum(len(group.rows) for group in report.problems) - n_bad
    if not n_checked:
        return "No row could be checked."
    sentences = [
        f"{counted(n_bad, 'bad row') if n_bad else 'No bad rows'} among {n_checked:,}.",
        "That is only a part of the rows (--limit)." * report.is_partial,
        f"{counted(n_faults, 'problem')} with a whole file or dataset." * bool(n_faults),
        f"{counted(len(report.warnings), 'warning')}." * bool(report.warnings),
        "Tokens were not checked."
        * any(each.checked > each.bad and not each.tokens for each in report.splits),
    ]
    return " ".join(filter(None, sentences))


def figures(split: Split) -> Iterator[tuple[str, str]]:
    whole = "a stream" if split.rows is None else f"{split.rows:,}"
    part = f"the first {split.checked:,} of " * split.is_partial
    yield "rows", part + whole + f", {split.bad:,} bad" * bool(split.bad)
    if tokens := split.tokens:
        yield "tokens", f"{tokens.total:,} in {counted(tokens.samples, 'sample')}"
        yield "length", _spread(tokens.lengths)
        yield "trained", f"{tokens.trained / tokens.total:.1%} of the tokens ({tokens.trained:,})"
        limit = "" if tokens.max_seq_len is None else f" at max_seq_len {tokens.max_seq_len}"
        lost = f", losing {counted(tokens.cut_tokens, 'token')}" * bool(tokens.cut_tokens)
        yield "cut", counted(tokens.cut_samples, "sample") + limit + lost
        if packing := tokens.packing:
            yield (
                "if packed",
                f"{counted(packing.packs, 'pack')} of {packing.length}, {packing.fill:.1%} full",
            )
    if images := split.images:
        sizes = f"{_range(images.widths)} wide, {_range(images.heights)} high"
        yield "images", f"{images.count:,} ({images.distinct:,} distinct), {sizes}"
    if split.image_tiles:
        yield "image tiles", f"{split.image_tiles:,}"
    for name, meshes in (("meshes", split.meshes), ("transformed", split.transformed_meshes)):
        if meshes:
            yield name, f"{meshes.count:,} ({meshes.distinct:,} distinct)"
            yield "  points", _spread(meshes.points)
            if meshes.cells.max:
                yield "  cells", _spread(meshes.cells)


def field_table(split: Split) -> list[list[str]]:
    """A header and a line for each field, or nothing without meshes."""
    stages = {"as read": split.meshes, "transformed": split.transformed_meshes}
    known = {stage: meshes for stage, meshes in stages.items() if meshes}
    names = dict.fromkeys(name for meshes in known.values() for name in meshes.fields)
    lines = [[name, *(_field(each.fields.get(name), each) for each in known.values())] for name in names]
    return [["field", *known], *lines] if lines else []


def _field(values: FieldRange | None, meshes: Meshes) -> str:
    if values is None:
        return "-"
    text = "no finite value" if values.min is None else f"{values.min:.4g} to {values.max:.4g}"
    text += f", in {values.meshes:,} of {meshes.count:,}" * (values.meshes < meshes.count)
    return text + f", NaN or infinite in {values.non_finite:,}" * bool(values.non_finite)


def _spread(spread: Spread) -> str:
    if spread.min == spread.max:
        return f"{spread.min:,}"
    return f"{_range(spread)}, median {spread.median:,}, 95% up to {spread.p95:,}"


def _range(spread: Spread) -> str:
    return f"{spread.min:,}" + f" to {spread.max:,}" * (spread.min != spread.max)


def title_of(example: Example) -> str:
    return (
        f"row {example.row} of {Path(example.data_file).name}"
        if example.data_file
        else f"sample {example.row}"
    )


def heading_of(group: Group) -> tuple[str, str]:
    """The cause, and how often it was met."""
    rows = {(each.split, each.data_file, each.row) for each in group.rows if each.row is not None}
    return _title(group), counted(len(rows), "row") if rows else ""


def _title(group: Group) -> str:
    """The whole reason, if all rows have the same."""
    reason = group.rows[0].reason
    is_shared = cause_of(reason) == group.cause and all(each.reason == reason for each in group.rows)
    return " ".join(reason.splitlines()) if is_shared else group.cause


def lines_of(group: Group) -> list[Line]:
    alike: dict[tuple[str, str, str, str], list[int]] = {}
    title = _title(group)
    for each in group.rows:
        reason = " ".join(each.reason.splitlines())
        reason = "" if reason == title else reason
        column = "" if each.column is None else repr(each.column)
        where = short(each.data_file) or each.split or ""
        rows = alike.setdefault((where, column, short(each.file), reason), [])
        if each.row is not None:
            rows.append(each.row)
    return [Line(where, _runs(rows), *rest) for (where, *rest), rows in alike.items()]


def short(file: str | None) -> str:
    return "" if file is None else file.removeprefix(f"{Path.cwd()}/")


def _runs(rows: Sequence[int]) -> str:
    """Such as "3, 7-19"."""
    runs = ([row for _, row in run] for _, run in groupby(enumerate(rows), lambda each: each[1] - each[0]))
    return ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def on_one_line(text: str) -> str:
    """With every character that a terminal or a browser would act on, or hide, spelled out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)

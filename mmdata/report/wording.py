"""The sentences that the terminal and the page share."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mmdata.config.components import COMPONENT, nested_sections
from mmdata.report.findings import Example, Group, Meshes, Report, Split, Spread
from mmdata.reprs import counted

if TYPE_CHECKING:
    from mmdata.store.building.provenance import Source

_SPLIT_TITLES = {"dataset": "Training rows", "eval_dataset": "Held-out rows", "store": "Stored samples"}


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


def split_title(split: Split) -> str:
    key, is_listed, _ = split.name.partition(".")
    return _SPLIT_TITLES[key] + f" of {split.name}" * bool(is_listed)


def _provenance(source: "Source") -> Iterator[tuple[str, str]]:
    if (made := source.transform) is not None:
        settings = [f"{key}={value}" for key, value in made.settings.items() if value]
        yield "made by", f"{made.name}({', '.join(filter(None, [made.model, *settings]))})"
    if source.mesh_transform is not None:
        sections = [each for _, each in nested_sections(json.loads(source.mesh_transform), "")]
        names = [str(each[COMPONENT]).rpartition(".")[2] for each in sections if COMPONENT in each]
        yield "mesh steps", ", ".join(name for name in names if name != "Compose") or "none"
    elif not source.mesh_transform_known:
        yield "mesh steps", "a transform with steps of your own"
    if source.system_prompt is not None:
        yield "system", f"{source.system_prompt!r:.200}"


def figures(split: Split) -> Iterator[tuple[str, str]]:
    whole = "a stream" if split.rows is None else f"{split.rows:,}"
    part = f"the first {split.checked:,} of " * split.is_partial
    yield "rows", part + whole + f", {split.bad:,} bad" * bool(split.bad)
    for source in split.made_by:
        yield from _provenance(source)
    if tokens := split.tokens:
        yield "tokens", f"{tokens.total:,} in {counted(tokens.samples, 'sample')}"
        yield "length", _spread_text(tokens.lengths)
        yield "trained", f"{tokens.trained / tokens.total:.1%} of the tokens ({tokens.trained:,})"
        limit = "" if tokens.max_seq_len is None else f" at max_seq_len {tokens.max_seq_len}"
        lost = f", losing {counted(tokens.cut_tokens, 'token')}" * bool(tokens.cut_tokens)
        yield "cut", counted(tokens.cut_samples, "sample") + limit + lost
        if packing := tokens.packing:
            packs = counted(packing.packs, "pack")
            yield "if packed", f"{packs} of {packing.length}, {packing.fill:.1%} full"
    if images := split.images:
        sizes = f"{_range_text(images.widths)} wide, {_range_text(images.heights)} high"
        yield "images", f"{images.count:,} ({images.distinct:,} distinct), {sizes}"
    if split.image_tiles:
        yield "image tiles", f"{split.image_tiles:,}"
    for name, meshes in (("meshes", split.meshes), ("transformed", split.transformed_meshes)):
        if meshes:
            yield name, f"{meshes.count:,} ({meshes.distinct:,} distinct)"
            yield "  points", _spread_text(meshes.points)
            if meshes.cells.max:
                yield "  cells", _spread_text(meshes.cells)


def field_table(split: Split) -> list[list[str]]:
    """Return a header and a line for each mesh field, or nothing if there are no meshes."""
    stages = {"as read": split.meshes, "transformed": split.transformed_meshes}
    known = {stage: meshes for stage, meshes in stages.items() if meshes}
    names = dict.fromkeys(name for meshes in known.values() for name in meshes.fields)
    lines = [[name, *(_field_text(name, meshes) for meshes in known.values())] for name in names]
    return [["field", *known], *lines] if lines else []


def _field_text(name: str, meshes: Meshes) -> str:
    if (values := meshes.fields.get(name)) is None:
        return "-"
    text = "no finite value" if values.min is None else f"{values.min:.4g} to {values.max:.4g}"
    text += f", in {values.meshes:,} of {meshes.count:,}" * (values.meshes < meshes.count)
    return text + f", NaN or infinite in {values.non_finite:,}" * bool(values.non_finite)


def _spread_text(spread: Spread) -> str:
    if spread.min == spread.max:
        return f"{spread.min:,}"
    return f"{_range_text(spread)}, median {spread.median:,}, 95% up to {spread.p95:,}"


def _range_text(spread: Spread) -> str:
    return f"{spread.min:,}" + f" to {spread.max:,}" * (spread.min != spread.max)


def title_of(example: Example) -> str:
    file = example.data_file
    return f"row {example.row} of {Path(file).name}" if file else f"sample {example.row}"


def describe(group: Group, kind: str) -> tuple[str, str, list[Line]]:
    """Return the heading of a "problem" or "warning", how many rows have it, and the lines that list them."""
    reasons = [" ".join(each.reason.splitlines()) for each in group.rows]
    # A reason that all rows share says more than the cause. That of a warning makes no sense alone.
    title = reasons[0] if kind == "problem" and len(set(reasons)) == 1 else group.cause
    alike: dict[tuple[str, str, str, str], list[int]] = {}
    for each, reason in zip(group.rows, reasons, strict=True):
        column = "" if each.column is None else repr(each.column)
        where = _relative(each.data_file) or each.split or ""
        if each.data_file and "." in (each.split or ""):  # Several items of a list may read one file.
            where += f" in {each.split}"
        rows = alike.setdefault((where, column, _relative(each.file), "" if reason == title else reason), [])
        if each.row is not None:
            rows.append(each.row)
    lines = [Line(where, _as_ranges(rows), *rest) for (where, *rest), rows in alike.items()]
    n_rows = len({(each.split, each.data_file, each.row) for each in group.rows if each.row is not None})
    return title, counted(n_rows, "row") if n_rows else "", lines


def _relative(file: str | None) -> str:
    return "" if file is None else file.removeprefix(f"{Path.cwd()}/")


def _as_ranges(rows: Sequence[int]) -> str:
    """Write row numbers as ranges, such as "3, 7-19"."""
    runs = ([row for _, row in run] for _, run in groupby(enumerate(rows), lambda each: each[1] - each[0]))
    return ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)

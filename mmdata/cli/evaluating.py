"""The command that scores a trained model."""

import logging
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated

import typer

from mmdata.cli.common import BaseModel, Beams, Device, Overrides, RunFolder, TrustCode, say, slow_imports
from mmdata.evaluation.results import SHUFFLE_SUFFIXES, Evaluation
from mmdata.extras import require_extra
from mmdata.local_paths import refuse_url
from mmdata.reprs import counted

_LINES = {"as they are": ""} | {f"{plural} shuffled": suffix for plural, suffix in SHUFFLE_SUFFIXES.items()}
_TABLE_WIDTH = 100


def evaluate(
    run: RunFolder,
    overrides: Overrides = None,
    output: Annotated[
        Path | None, typer.Option(help="The folder for the results. By default eval, beside the weights.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Score only the first rows of each set.")] = None,
    num_beams: Beams = 1,
    base_model: BaseModel = None,
    device: Device = None,
    trust_code: TrustCode = False,
) -> None:
    """Score a trained model on held-out rows, and again with their images and their meshes shuffled."""
    require_extra("train")
    from mmdata.runs.evaluation_settings import check_overrides
    from mmdata.runs.run_paths import find_run

    refuse_url(output or "", "--output")
    find_run(run)
    check_overrides(overrides or ())
    with slow_imports():
        from mmdata.evaluation.sharing import torchrun_ranks
        from mmdata.runs.run_evaluation import evaluate_run

    with torchrun_ranks() as ranks:
        if not ranks.is_main:
            # Every rank checks all rows, so the first one says all there is to say.
            logging.getLogger("mmdata").setLevel(logging.WARNING)
            warnings.simplefilter("ignore")
        evaluation, folder = evaluate_run(
            run,
            overrides or (),
            output=output,
            limit=limit,
            num_beams=num_beams,
            base_model=base_model,
            device=device,
            trust_code=trust_code,
            ranks=ranks,
        )
    if ranks.is_main:
        say("\n\n".join(_tables(evaluation)))
        say(f"The predictions and scores are in {folder}")


def _tables(evaluation: Evaluation) -> Iterator[str]:
    """Yield the scores of each held-out set, and then those of all rows."""
    sizes = Counter(each.set for each in evaluation.predictions if each.set is not None)
    titles = {f"{name}_": f"{name}: {counted(size, 'row')}" for name, size in sizes.items()}
    titles[""] = ("all: " if sizes else "") + counted(len(evaluation.predictions), "row")
    margin = max(map(len, [*titles.values(), *_LINES])) + 1
    for prefix, title in titles.items():
        lines = {
            label: end for label, end in _LINES.items() if f"{prefix}exact_match{end}" in evaluation.metrics
        }
        columns = {
            name: [evaluation.metrics.get(f"{prefix}{name}{end}") for end in lines.values()]
            for name in evaluation.score_names
        }
        yield from _wrapped([label.ljust(margin) for label in (title, *lines)], columns)


def _wrapped(labels: list[str], columns: Mapping[str, list[float | None]]) -> Iterator[str]:
    """Yield one table, or several with the same labels if the columns do not fit side by side."""
    lines = labels
    for name, values in columns.items():
        if all(value is None for value in values):
            continue
        width = max(len(name), 12) + 2
        if lines is not labels and len(lines[0]) + width > _TABLE_WIDTH:
            yield "\n".join(lines)
            lines = labels
        cells = [name, *(_cell(value) for value in values)]
        lines = [line + cell.rjust(width) for line, cell in zip(lines, cells, strict=True)]
    yield "\n".join(lines)


def _cell(value: float | None) -> str:
    if value is None:
        return "-"
    # An error is in the answer's own unit, so it may be tiny or huge.
    return f"{value:.2e}" if 0 < abs(value) < 1e-3 or abs(value) >= 1e6 else f"{value:.3f}"

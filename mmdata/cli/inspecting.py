"""The command that shows data before it is trained on."""

import io
import json
import os
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mmdata.cli.common import Overrides, say, slow_imports
from mmdata.errors import DataError
from mmdata.local_paths import refuse_url

if TYPE_CHECKING:
    from mmdata.report.findings import Report

_SAMPLES_IN_A_TERMINAL = 3
_SAMPLES_ON_A_PAGE = 8


def inspect(
    source: Annotated[Path, typer.Argument(help="A data file or folder, a YAML config or a store.")],
    overrides: Overrides = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The model whose tokenizer to use. By default, a config's own."),
    ] = None,
    no_tokenizer: Annotated[
        bool, typer.Option("--no-tokenizer", help="Load nothing of the model, and check all but the tokens.")
    ] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write one page, with pictures of the samples.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Look only at the first N rows of each dataset.")
    ] = None,
    samples: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="Show N samples of each split. By default 3, and 8 on a page."),
    ] = None,
) -> None:
    """Show what a model would be trained on, and list every bad row. Exits 1 if there is any."""
    from mmdata.report.first_look import first_look
    from mmdata.report.page import check_page_path, write_page

    refuse_url(source, "what is inspected")
    if no_tokenizer and model is not None:
        raise DataError("--model names a tokenizer, and --no-tokenizer does without one: pass only one")
    if html is not None:
        refuse_url(html, "--html")
        check_page_path(html)
    n_printed = _SAMPLES_IN_A_TERMINAL if samples is None else samples
    n_kept = _SAMPLES_ON_A_PAGE if samples is None and html is not None else n_printed
    if (report := first_look(source, overrides or ())).ok:
        with slow_imports():
            from mmdata.report.inspection import inspect_source
            from mmdata.report.survey import Scope

        scope = Scope(limit, n_kept, with_pictures=html is not None, with_tokenizer=not no_tokenizer)
        report = inspect_source(source, overrides or (), model, scope)
    if as_json:
        json.dump(report.to_json(), sys.stdout, indent=2, allow_nan=False)
        print()
    else:
        _print(report, n_printed)
    if html is not None:
        write_page(report, html)
        say(f"The page is {html}", to_stderr=True)
    raise typer.Exit(0 if report.ok else 1)


def _print(report: "Report", n_examples: int) -> None:
    from mmdata.report.terminal import report_lines

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    has_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    for text, style in report_lines(report, shutil.get_terminal_size().columns, n_examples):
        if style and has_colour:
            text = typer.style(text, bold=True) if style == "bold" else typer.style(text, fg=style)
        print(text)
    sys.stdout.flush()

"""A report as one HTML page, which runs no script and fetches nothing."""

from importlib import resources
from pathlib import Path

import jinja2
from markupsafe import Markup

from mmdata.atomic import write_atomically
from mmdata.errors import DataError
from mmdata.progress import printable
from mmdata.report import wording
from mmdata.report.findings import Report

# A browser is slow on a table of many thousands of lines.
_MOST_LINES = 500


def check_page_path(path: Path) -> None:
    """Asked before the rows are read, so that a mistake costs no time."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise DataError("the page's name must end in .html, so that it cannot replace your data", file=path)
    if not path.parent.is_dir() or path.is_dir():
        raise DataError("the page cannot be written here: its folder is missing, or it is one", file=path)


def write_page(report: Report, path: Path) -> None:
    write_atomically(path, page_of(report).encode())


def page_of(report: Report) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template, style = (
        (resources.files(__package__) / name).read_text(encoding="utf-8")
        for name in ("page.html", "page.css")
    )
    return environment.from_string(template).render(
        report=report,
        wording=wording,
        style=Markup(style),
        name=Path(report.source).name,
        most_lines=_MOST_LINES,
    )


def _as_text(value: object) -> object:
    return printable(value) if type(value) is str else value

"""A report as one HTML page, which runs no script and fetches nothing."""

from pathlib import Path

import jinja2

from mmdata.atomic import write_atomically
from mmdata.errors import DataError
from mmdata.progress import printable
from mmdata.report import wording
from mmdata.report.findings import Report

# A browser is slow on a table of many thousands of lines.
_MAX_LINES = 500


def check_page_path(path: Path) -> None:
    """Refuse a bad path for the page. Call this before reading the rows, so a mistake costs no time."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise DataError("the page's name must end in .html, so that it cannot replace your data", file=path)
    if not path.parent.is_dir() or path.is_dir():
        raise DataError("the page cannot be written here: its folder is missing, or it is one", file=path)


def write_page(report: Report, path: Path) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template, name = environment.get_template("page.html"), Path(report.source).name
    page = template.render(report=report, wording=wording, name=name, max_lines=_MAX_LINES)
    write_atomically(path, page.encode())

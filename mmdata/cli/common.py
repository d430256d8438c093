"""What the commands share."""

import sys
from typing import Annotated

import typer

from mmdata.progress import printable

Overrides = Annotated[list[str] | None, typer.Argument(help="Changes to the config, as key.sub=value.")]


def say(text: str, *, to_stderr: bool = False) -> None:
    """Print with control characters spelled out, since the text may quote users' data."""
    print(printable(text), file=sys.stderr if to_stderr else sys.stdout, flush=True)

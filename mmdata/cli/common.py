"""What the commands share."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from mmdata.garbage import without_collection
from mmdata.progress import printable

Overrides = Annotated[list[str] | None, typer.Argument(help="Changes to the config, as key.sub=value.")]
RunFolder = Annotated[
    Path, typer.Argument(metavar="RUN", help="A config's output_dir, or its final folder or a checkpoint.")
]
Beams = Annotated[int, typer.Option(min=1, help="More than 1 turns on beam search.")]
BaseModel = Annotated[str | None, typer.Option(help="Where the pretrained model is, if it has moved.")]
Device = Annotated[str | None, typer.Option(help="Such as cpu or cuda:1. By default a GPU if there is one.")]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Import code that the run names, even if it is not mmdata's.")
]


def say(text: str, *, to_stderr: bool = False) -> None:
    """Print with control characters spelled out, since the text may quote users' data."""
    print(printable(text), file=sys.stderr if to_stderr else sys.stdout, flush=True)


@contextmanager
def slow_imports(*, has_user_code: bool = False) -> Iterator[None]:
    """Keep the garbage collector off the objects of the libraries that are imported in the block.

    torch and those above it make some 600,000 objects that live to the end. Searching them for garbage,
    while they load and again at exit, takes a third of a short command's time. A block that
    imports a user's code is left alone: that may work for long, and a frozen file is not flushed at exit.
    """
    # A program that already has torch is calling the command, and its heap is its own.
    if has_user_code or "torch" in sys.modules:
        yield
        return
    with without_collection():
        try:
            yield
        finally:
            gc.freeze()

"""What the commands share."""

import sys
from importlib.util import find_spec
from typing import Annotated

import typer

from mmdata.errors import DataError

Overrides = Annotated[list[str] | None, typer.Argument(help="Changes to the config, as key.sub=value.")]


def say(text: str, *, to_stderr: bool = False) -> None:
    """Print with control characters spelled out, since the text may quote users' data."""
    plain = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
    print(plain, file=sys.stderr if to_stderr else sys.stdout, flush=True)


def require_train_extra() -> None:
    if missing := [name for name in ("accelerate", "peft") if find_spec(name) is None]:
        raise DataError(
            f"training needs {' and '.join(missing)}: in mmdata's folder, run pip install '.[train]'"
        )

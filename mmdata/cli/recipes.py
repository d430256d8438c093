"""The command that lists and copies the installed recipes."""

from pathlib import Path
from typing import Annotated

import typer

from mmdata.cli.common import say
from mmdata.config.recipes import ALL, copy_recipe, recipe_summaries


def recipes(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help=f"The recipe to copy, or '{ALL}'.")
    ] = None,
    project: Annotated[
        Path, typer.Argument(metavar="DIR", help="The folder that you will train in.")
    ] = Path(),
) -> None:
    """List the ready-made configs, or copy one to DIR/recipes/NAME.yaml. No file is overwritten."""
    if name is None:
        summaries = recipe_summaries()
        width = max(map(len, summaries))
        for each, summary in summaries.items():
            say(f"{each:{width}}  {summary}")
        say(f"\nCopy one with `mmdata recipes NAME`, or every one with `mmdata recipes {ALL}`")
        return
    for file, is_copy in copy_recipe(name, project).items():
        say(f"{file} is ready" if is_copy else f"Kept your {file}, which differs from the installed one")

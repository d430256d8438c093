"""The `mmdata` command. It imports the library only inside a command, so that --help answers at once."""

import logging
import sys
import warnings

import typer

from mmdata.cli import asking, evaluating, exporting, inspecting, recipes, storing, training
from mmdata.cli.common import say
from mmdata.errors import DataError, StoreError

app = typer.Typer(
    help="Turn rows of text, images and 3D meshes into fine-tuning batches.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command()(training.demo)
app.command()(recipes.recipes)
app.command()(inspecting.inspect)
app.command()(storing.prepare)
app.command()(storing.verify)
app.command()(storing.convert)
app.command()(training.train)
app.command("eval")(evaluating.evaluate)
app.command()(asking.ask)
app.command()(asking.predict)
app.command()(exporting.export)


def main() -> None:
    logger = logging.getLogger("mmdata")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}", to_stderr=True)
    try:
        app(prog_name="mmdata")
    except (DataError, StoreError, OSError) as error:
        say(f"Error: {error}", to_stderr=True)
        sys.exit(1)

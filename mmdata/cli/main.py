"""The `mmdata` command. It imports the library only inside a command, so that --help answers at once."""

import json
import logging
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mmdata.errors import DataError, StoreError

if TYPE_CHECKING:
    from mmdata.training.recipe import Result

app = typer.Typer(
    help="Turn rows of text, images and 3D meshes into fine-tuning batches.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

Overrides = Annotated[list[str] | None, typer.Argument(help="Changes to the config, as key.sub=value.")]

_ANSWERS_SHOWN = 6
_FILES_SHOWN = 5


@app.command()
def train(
    config: Annotated[Path, typer.Argument(help="A YAML config.")], overrides: Overrides = None
) -> None:
    """Fine-tune a model as a config says."""
    _require_train_extra()
    _train(config, overrides)


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    overrides: Overrides = None,
    data_only: Annotated[bool, typer.Option("--data-only", help="Stop after the data and config.")] = False,
) -> None:
    """Write a small dataset of pictures and meshes, fine-tune SmolVLM on it, and score its answers."""
    if not data_only:
        _require_train_extra()
    _say(f"Writing the demo's data to {folder}")
    from mmdata.training.demo_data import write_demo_data

    config = write_demo_data(folder)
    _say(f"The config is {config}")
    if not data_only:
        metrics = _train(config, overrides).metrics
        (folder / "metrics.json").write_text(json.dumps(metrics, indent=2) + "\n", encoding="utf-8")


@app.command()
def prepare(
    config: Annotated[Path, typer.Argument(help="A YAML config with the keys model, dataset and store.")],
    overrides: Overrides = None,
    workers: Annotated[int, typer.Option(metavar="N", min=0, help="Build on this many processes.")] = 0,
    dask: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Build on the Dask cluster with this scheduler.")
    ] = None,
) -> None:
    """Build a config's samples into its store, unless that is up to date."""
    from mmdata.training.config import load_config
    from mmdata.training.data import prepare_config

    loaded = load_config(config, overrides or (), to_train=False)
    stored = prepare_config(loaded, n_workers=workers, dask_address=dask)
    _say(f"{stored.path} holds {len(stored)} samples")


@app.command()
def verify(store: Annotated[Path, typer.Argument(help="The folder of a store.")]) -> None:
    """Check every checksum of a store, and name what is damaged."""
    from mmdata.store.verify import verify as verify_store

    verify_store(store)
    _say(f"{store} is whole")


@app.command()
def convert(
    source: Annotated[
        Path, typer.Argument(metavar="IN", help="A mesh file, a saved mesh, or a folder of them.")
    ],
    target: Annotated[Path, typer.Argument(metavar="OUT", help="The folder to write.")],
    reorder: Annotated[
        bool, typer.Option("--reorder", help="Renumber cells and points, so that a block is cheap to read.")
    ] = False,
    keep_ids: Annotated[
        bool, typer.Option("--keep-ids", help="With --reorder, keep the old numbers as 'original_id'.")
    ] = False,
) -> None:
    """Turn mesh files into folders that rows can name and that open without being read."""
    from mmdata.io import convert as conversion

    written, passed_over = conversion.convert(source, target, reorder=reorder, keep_ids=keep_ids)
    _say(f"Wrote {len(written)} {'mesh' if len(written) == 1 else 'meshes'} to {target}")
    if passed_over:
        names = [str(path.relative_to(source)) for path in passed_over[:_FILES_SHOWN]]
        more = ", ..." if len(passed_over) > _FILES_SHOWN else ""
        _say(f"Passed over {len(passed_over)} as hidden or not a mesh: {', '.join(names)}{more}")


def _require_train_extra() -> None:
    if missing := [name for name in ("accelerate", "peft") if find_spec(name) is None]:
        raise DataError(
            f"training needs {' and '.join(missing)}: in mmdata's folder, run pip install '.[train]'"
        )


def _train(config: Path, overrides: list[str] | None) -> "Result":
    from mmdata.training import recipe
    from mmdata.training.config import load_config

    result = recipe.train(load_config(config, overrides or ()))
    for each in result.predictions[:_ANSWERS_SHOWN]:
        _say(f"{each.question!r}: answered {each.generated!r}, expected {each.expected!r}")
    for name, value in result.metrics.items():
        _say(f"{name}: {value:.3f}")
    _say(f"The trained weights are in {result.folder}")
    return result


def _say(text: str, *, to_stderr: bool = False) -> None:
    """Print with control characters spelled out, since the text may quote users' data."""
    plain = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
    print(plain, file=sys.stderr if to_stderr else sys.stdout, flush=True)


def main() -> None:
    logger = logging.getLogger("mmdata")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    warnings.showwarning = lambda message, *_, **__: _say(f"Warning: {message}", to_stderr=True)
    try:
        app(prog_name="mmdata")
    except (DataError, StoreError, OSError) as error:
        _say(f"Error: {error}", to_stderr=True)
        sys.exit(1)

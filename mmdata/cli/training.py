"""The commands that train."""

import json
import logging
import os
from pathlib import Path
from typing import Annotated

import typer

from mmdata.cli.common import Overrides, say, slow_imports
from mmdata.errors import DataError
from mmdata.extras import require_extra

_ANSWERS_SHOWN = 6


def train(
    config: Annotated[Path, typer.Argument(help="A YAML config.")], overrides: Overrides = None
) -> None:
    """Fine-tune a model as a config says."""
    require_extra("train")
    _train(config, overrides)


def demo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    overrides: Overrides = None,
    data_only: Annotated[bool, typer.Option("--data-only", help="Stop after the data and config.")] = False,
) -> None:
    """Write a small dataset of pictures and meshes, fine-tune SmolVLM on it, and score its answers."""
    if os.environ.get("WORLD_SIZE", "1") != "1":
        raise DataError("run the demo alone with --data-only, and then give its config to train")
    if not data_only:
        require_extra("train")
    say(f"Writing the demo's data to {folder}")
    from mmdata.training.demo_data import write_demo_data

    config = write_demo_data(folder)
    say(f"The config is {config}")
    if not data_only:
        metrics = _train(config, overrides)
        (folder / "metrics.json").write_text(json.dumps(metrics, indent=2) + "\n", encoding="utf-8")


def _train(config: Path, overrides: list[str] | None) -> dict[str, float]:
    from mmdata.config.config import load_config, read_config

    is_main = os.environ.get("RANK", "0") == "0"
    if not is_main:
        logging.getLogger("mmdata").setLevel(logging.WARNING)
    with slow_imports(has_user_code=read_config(config, overrides or ()).has_user_code):
        loaded = load_config(config, overrides or ())
        from mmdata.ranks import leave_process_group
        from mmdata.training import recipe

    result = recipe.train(loaded)
    leave_process_group()
    if is_main:
        for each in result.predictions[:_ANSWERS_SHOWN]:
            say(f"{each.question!r}: answered {each.generated!r}, expected {each.expected!r}")
        for name, value in result.metrics.items():
            say(f"{name}: {value:.3f}")
        say(f"The trained weights are in {result.folder}")
    return result.metrics

"""The command that scores a trained model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from mmdata.cli.common import BaseModel, Beams, Device, Overrides, RunFolder, TrustCode, say
from mmdata.extras import require_extra

_SCORES = ("exact_match", "vqa_accuracy", "loss")
_SUFFIXES = {"as they are": "", "images shuffled": "_images_shuffled", "meshes shuffled": "_meshes_shuffled"}


def evaluate(
    run: RunFolder,
    overrides: Overrides = None,
    output: Annotated[
        Path | None, typer.Option(help="The folder for the results. By default eval, beside the weights.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Score only the first rows.")] = None,
    num_beams: Beams = 1,
    base_model: BaseModel = None,
    device: Device = None,
    trust_code: TrustCode = False,
) -> None:
    """Score a trained model on held-out rows, and again with their images and their meshes shuffled."""
    require_extra("train")
    from mmdata.runs.run_evaluation import evaluate_run

    evaluation, folder = evaluate_run(
        run,
        overrides or (),
        output=output,
        limit=limit,
        num_beams=num_beams,
        base_model=base_model,
        device=device,
        trust_code=trust_code,
    )
    say(_table(evaluation.metrics, len(evaluation.predictions)))
    say(f"The predictions and scores are in {folder}")


def _table(metrics: Mapping[str, float], n_rows: int) -> str:
    lines = [f"{f'{n_rows} rows':<16}" + "".join(f"{name:>14}" for name in _SCORES)]
    for label, suffix in _SUFFIXES.items():
        if f"loss{suffix}" in metrics:
            lines.append(f"{label:<16}" + "".join(f"{metrics[name + suffix]:>14.3f}" for name in _SCORES))
    return "\n".join(lines)

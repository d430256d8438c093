"""The command that turns a run into a plain model."""

from pathlib import Path
from typing import Annotated

import typer

from mmdata.cli.common import BaseModel, RunFolder, TrustCode, say
from mmdata.extras import require_extra


def export(
    run: RunFolder,
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new or empty folder.")],
    dtype: Annotated[
        str, typer.Option(help="bfloat16 and float16 halve the size, and round what was learned.")
    ] = "float32",
    base_model: BaseModel = None,
    trust_code: TrustCode = False,
) -> None:
    """Merge a run into a plain transformers folder, and check that it gives the run's logits."""
    require_extra("train")
    from mmdata.runs.export import export_run

    result = export_run(run, out, dtype=dtype, base_model=base_model, trust_code=trust_code)
    say(f"The model is in {out}. Its logits differ from the run's by at most {result.difference:.2g}")
    for note in result.notes:
        say(note)

"""The command that asks a trained model."""

from pathlib import Path
from typing import Annotated

import typer

from mmdata.cli.common import BaseModel, Beams, Device, RunFolder, TrustCode, say
from mmdata.extras import require_extra


def ask(
    run: RunFolder,
    question: Annotated[str, typer.Argument(help="The text that follows the images and meshes.")],
    image: Annotated[list[str] | None, typer.Option(help="An image file. Repeat it for more.")] = None,
    mesh: Annotated[list[str] | None, typer.Option(help="A mesh file. Repeat it for more.")] = None,
    system: Annotated[str | None, typer.Option(help="A system prompt in place of training's.")] = None,
    max_new_tokens: Annotated[
        int | None, typer.Option(min=1, help="The longest answer. By default the config's.")
    ] = None,
    num_beams: Beams = 1,
    base_model: BaseModel = None,
    device: Device = None,
    trust_code: TrustCode = False,
) -> None:
    """Print a trained model's answer to a question about images and meshes."""
    require_extra("train")
    from mmdata.io.media import images_in_cell, meshes_in_cell
    from mmdata.runs.run import load_run

    # Read first, so that a wrong path does not wait for the model.
    images, meshes = images_in_cell(image, [Path.cwd()]), meshes_in_cell(mesh, [Path.cwd()])
    loaded = load_run(run, base_model=base_model, device=device, trust_code=trust_code)
    if system is not None:
        loaded.system_prompt = system or None
    length = {"max_new_tokens": max_new_tokens} if max_new_tokens else {}
    say(loaded.ask(question, image=images, mesh=meshes, num_beams=num_beams, **length))

"""The commands that ask a trained model."""

from pathlib import Path
from typing import Annotated

import typer

from mmdata.cli.common import BaseModel, Beams, Device, RunFolder, TrustCode, say
from mmdata.errors import DataError
from mmdata.extras import require_extra
from mmdata.reprs import counted

MaxNewTokens = Annotated[int | None, typer.Option(min=1, help="The longest answer. By default the config's.")]


def ask(
    run: RunFolder,
    question: Annotated[str, typer.Argument(help="The text that follows the images and meshes.")],
    image: Annotated[list[str] | None, typer.Option(help="An image file. Repeat it for more.")] = None,
    mesh: Annotated[list[str] | None, typer.Option(help="A mesh file. Repeat it for more.")] = None,
    global_values: Annotated[
        list[str] | None,
        typer.Option(
            "--global", metavar="NAME=VALUE", help="A global value of the meshes, such as mach=0.8."
        ),
    ] = None,
    system: Annotated[str | None, typer.Option(help="A system prompt in place of training's.")] = None,
    max_new_tokens: MaxNewTokens = None,
    num_beams: Beams = 1,
    base_model: BaseModel = None,
    device: Device = None,
    trust_code: TrustCode = False,
) -> None:
    """Print a trained model's answer to a question about images and meshes."""
    require_extra("train")
    from mmdata.io.media import images_in_cell, meshes_in_cell
    from mmdata.runs.run import load_run
    from mmdata.transforms.messages.mesh_globals import MeshGlobals

    cells = {name: value for name, _, value in (each.partition("=") for each in global_values or ())}
    if cells and not (mesh and all(cells) and all(cells.values())):
        raise DataError("--global takes NAME=VALUE, as in mach=0.8, and needs a --mesh")
    values = MeshGlobals(list(cells))(cells)
    # Read first, so that a wrong path does not wait for the model.
    images, meshes = images_in_cell(image, [Path.cwd()]), meshes_in_cell(mesh, [Path.cwd()], lambda: values)
    loaded = load_run(run, base_model=base_model, device=device, trust_code=trust_code)
    if system is not None:
        loaded.system_prompt = system or None
    length = {"max_new_tokens": max_new_tokens} if max_new_tokens else {}
    say(loaded.ask(question, image=images, mesh=meshes, num_beams=num_beams, **length))


def predict(
    run: RunFolder,
    rows: Annotated[
        str, typer.Argument(metavar="ROWS", help="Rows in the training layout, with or without answers.")
    ],
    output: Annotated[
        Path, typer.Option(metavar="FILE", help="The JSON Lines file to write, or to go on with.")
    ],
    overrides: Annotated[
        list[str] | None, typer.Argument(help="Changes to how the rows are read, as dataset.key=value.")
    ] = None,
    column: Annotated[
        str, typer.Option(metavar="NAME", help="The new column for the answers.")
    ] = "generated",
    section: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The config's section to read the rows by, such as dataset.1."),
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option(min=1, help="By default the config's per_device_eval_batch_size.")
    ] = None,
    max_new_tokens: MaxNewTokens = None,
    num_beams: Beams = 1,
    base_model: BaseModel = None,
    device: Device = None,
    trust_code: TrustCode = False,
) -> None:
    """Answer a file of rows, and write each row with its answer. Run it again to go on after a stop."""
    require_extra("train")
    from mmdata.runs.prediction import predict_rows

    n_earlier, n_new = predict_rows(
        run,
        rows,
        output,
        overrides or (),
        column=column,
        section=section,
        batch_size=batch_size,
        max_new_tokens=max_new_tokens,
        num_beams=num_beams,
        base_model=base_model,
        device=device,
        trust_code=trust_code,
    )
    earlier = f", of which {n_earlier} came from an earlier call" if n_earlier else ""
    say(f"{output} holds {counted(n_earlier + n_new, 'answer')}{earlier}")

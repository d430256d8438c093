"""The commands that write and check stored data."""

from pathlib import Path
from typing import Annotated

import typer

from mmdata.cli.common import Overrides, say, slow_imports
from mmdata.errors import DataError
from mmdata.reprs import counted, listed

_FILES_SHOWN = 5


def prepare(
    config: Annotated[Path, typer.Argument(help="A YAML config with the keys model, dataset and store.")],
    overrides: Overrides = None,
    workers: Annotated[int, typer.Option(metavar="N", min=0, help="Build on this many processes.")] = 0,
    dask: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Build on the Dask cluster with this scheduler.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Build every sample, and download again.")] = False,
) -> None:
    """Build those of a config's samples that its store lacks."""
    from mmdata.config.config import load_config, read_config

    outline = read_config(config, overrides or (), to_train=False)
    outline.require_store()
    with slow_imports(has_user_code=outline.has_user_code):
        loaded = load_config(config, overrides or (), to_train=False)
        from mmdata.config.stores.preparing import prepare_config
        from mmdata.datasets.wrappers import leaves
        from mmdata.store.reading.dataset import PreparedDataset

    for stored in leaves(prepare_config(loaded, n_workers=workers, dask_address=dask, force=force)):
        if isinstance(stored, PreparedDataset):
            say(f"{stored.path} holds {counted(len(stored), 'sample')}")


def verify(store: Annotated[str, typer.Argument(help="The folder or URL of a store.")]) -> None:
    """Check every checksum of a store, and name what is damaged."""
    from mmdata.io.url_paths import url_name
    from mmdata.store.reading.verify import verify as verify_store

    verify_store(store)
    say(f"{url_name(store) if '://' in store else store} is whole")


def convert(
    source: Annotated[
        str, typer.Argument(metavar="IN", help="A mesh file, a saved mesh, or a folder or archive of them.")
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

    done = conversion.convert(source, target, reorder=reorder, keep_ids=keep_ids)
    say(f"Wrote {counted(len(done.written), 'mesh', 'meshes')} to {target}")
    if done.passed_over:
        names = listed(map(str, done.passed_over), _FILES_SHOWN)
        say(f"Passed over {len(done.passed_over)} as hidden or not a mesh: {names}")
    if done.unread:
        (first, reason), *_ = done.unread.items()
        count, names = (
            counted(len(done.unread), "mesh", "meshes"),
            listed(map(str, done.unread), _FILES_SHOWN),
        )
        raise DataError(f"could not convert {count}: {names}. {first}: {reason}", file=source)

"""Saving a tree."""

import os
from pathlib import Path

from mmdata.errors import StoreError
from mmdata.local_paths import refuse_url
from mmdata.memmap.atomic import replace_folder
from mmdata.memmap.manifest import added_paths, is_memmap_folder, write_manifest
from mmdata.memmap.writer import write_tree


def save_memmap(tree: object, path: str | os.PathLike[str]) -> None:
    """Save a TensorDict, a tensorclass or a Mesh as the folder `path`, whole or not at all.

    An earlier save at `path` is replaced, even the one that `tree` was loaded from. Tensors come back
    contiguous, without gradients, and as plain tensors.

    Raises:
        DataError: a value would not come back as it is. The message names its key.
        StoreError: `path` holds something that `save_memmap` did not write.
    """
    refuse_url(path, "the folder to save to")
    with replace_folder(path, is_ours=_is_only_a_saved_tree) as staging:
        write_tree(staging, tree)
        write_manifest(staging)


def _is_only_a_saved_tree(folder: Path) -> bool:
    if not is_memmap_folder(folder):
        return False
    if added := added_paths(folder):
        raise StoreError(
            f"holds {added[0]!r}, which was added after the save and would be lost. "
            "Move it away, or choose another path",
            file=folder,
        )
    return True

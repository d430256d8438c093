"""Loading a saved tree."""

import os
from pathlib import Path
from typing import Any

from mmdata.errors import StoreError
from mmdata.local_paths import refuse_url
from mmdata.memmap.files import folder_identity
from mmdata.memmap.layout import MANIFEST_FILE
from mmdata.memmap.manifest import is_memmap_folder, read_manifest
from mmdata.memmap.reader import read_tree

_ATTEMPTS = 20


def load_memmap(path: str | os.PathLike[str]) -> Any:
    """Open what `save_memmap` wrote, as the TensorDict, tensorclass or Mesh that it was.

    Tensors are on the CPU and are read from disk as they are used. Editing one leaves its file alone, and
    they stay valid if the folder is replaced or deleted.

    Raises:
        StoreError: a file is missing, cut off, damaged or of a newer format, or the tree holds a
            tensorclass that has not been imported.
    """
    refuse_url(path, "the folder to load")
    folder = Path(path)
    # A save that lands in the middle of a load would give files of two trees, so such a load starts again.
    for _ in range(_ATTEMPTS):
        identity = folder_identity(folder)
        try:
            tree = _read_folder(folder)
        except StoreError:
            if folder_identity(folder) == identity:
                raise
        else:
            if folder_identity(folder) == identity:
                return tree
    raise StoreError(f"changed during each of {_ATTEMPTS} attempts to load it", file=folder)


def _read_folder(folder: Path) -> Any:
    try:
        read_manifest(folder)
    except StoreError:
        if not folder.is_dir():
            reason = "is not a folder" if folder.exists() else "does not exist"
            raise StoreError(reason, file=folder) from None
        if not is_memmap_folder(folder):
            reason = "is missing, so the folder is damaged or was not written by save_memmap"
            raise StoreError(reason, file=folder / MANIFEST_FILE) from None
        raise
    return read_tree(str(folder), shared_offsets={})

"""`save` and `load` for meshes and their structures."""

import os
from typing import Any, Self

from tensordict import TensorDict

from mmdata.errors import StoreError
from mmdata.memmap.classes import TreeBacked


class Saveable(TreeBacked):
    __slots__ = ()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this as a folder of raw tensors, whole or not at all."""
        from mmdata.memmap.save import save_memmap

        save_memmap(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open what `save` wrote. Its tensors are read from the files as they are used."""
        from mmdata.memmap.load import load_memmap

        loaded = load_memmap(path)
        if not isinstance(loaded, cls):
            raise StoreError(f"this holds a {type(loaded).__name__}, not a {cls.__name__}", file=path)
        return loaded


def required_entries(tree: TensorDict, names: tuple[str, ...], what: str) -> list[Any]:
    entries = [tree.get(name) for name in names]
    if missing := [name for name, entry in zip(names, entries, strict=True) if entry is None]:
        raise StoreError(f"the stored {what} has no {' or '.join(missing)}")
    return entries

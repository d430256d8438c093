"""Reading a tree from its folders. Paths are strings here: pathlib would be much of a small load's time."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from tensordict import (
    LazyStackedTensorDict,
    MetaData,
    NonTensorData,
    NonTensorStack,
    TensorDict,
    is_tensorclass,
)

from mmdata.errors import StoreError
from mmdata.memmap import layout
from mmdata.memmap.batch import read_batch
from mmdata.memmap.classes import TreeBacked, find_tensorclass, find_tree_backed
from mmdata.memmap.metadata import Metadata, class_entry, damaged_entry, entry, read_described, read_metadata
from mmdata.memmap.nested import SharedOffsets
from mmdata.memmap.tensors import check_fits_batch, read_tensor

_HOLDERS = {layout.VALUE: NonTensorData, layout.SHARED_VALUE: MetaData}
_STACKS = {layout.LAZY_STACK: LazyStackedTensorDict, layout.VALUE_STACK: NonTensorStack}


def read_tree(folder: str, shared_offsets: SharedOffsets) -> Any:
    return read_described(folder, lambda metadata: _read_contents(folder, metadata, shared_offsets))


def saved_class_name(folder: Path) -> str | None:
    """Return the class name that a folder records, such as "mmdata.Mesh", or None if it has none."""
    try:
        metadata = read_metadata(f"{folder}/{layout.META_FILE}")
        extras = metadata.get(layout.EXTRAS)
        return entry(extras, "class", str) if isinstance(extras, dict) else class_entry(metadata)
    except StoreError:
        return None


def _read_contents(folder: str, metadata: Metadata, shared_offsets: SharedOffsets) -> Any:
    kind = class_entry(metadata)
    if kind == layout.TENSORDICT:
        tree = _read_tensordict(folder, metadata, shared_offsets)
        if layout.EXTRAS in metadata:
            return _as_tree_backed(folder, tree, entry(metadata, layout.EXTRAS, dict))
        return tree
    if kind in _HOLDERS:
        batch = entry(entry(metadata, "_metadata", dict), layout.EXTRAS, dict)
        return _HOLDERS[kind](metadata["data"], **read_batch(batch))
    if kind == layout.VALUE_STACK and "data" in metadata:
        return _read_value_stack(metadata)
    if kind in _STACKS:
        return _read_members(folder, metadata, _STACKS[kind], shared_offsets)
    return _read_tensorclass(folder, find_tensorclass(kind), shared_offsets)


def _read_tensorclass(folder: str, cls: Any, shared_offsets: SharedOffsets) -> Any:
    fields = _read_collection(f"{folder}/{layout.FIELDS_FOLDER}", shared_offsets)
    # rebuild=False runs __post_init__ even for a class that skips it when it is indexed or cloned.
    tree = _validated(cls, partial(cls._from_tensordict, rebuild=False), fields, folder)
    if cls.__dataclass_params__.frozen:
        fields.lock_()
    return tree


def _read_collection(folder: str, shared_offsets: SharedOffsets) -> Any:
    tree = read_tree(folder, shared_offsets)
    # A Mesh's folder copied into a tree lacks the holder that a nested one is saved with.
    if isinstance(tree, TreeBacked):
        raise StoreError("is damaged: 'holder' is missing", file=f"{folder}/{layout.META_FILE}")
    return tree


def _read_tensordict(folder: str, metadata: Metadata, shared_offsets: SharedOffsets) -> TensorDict:
    batch = read_batch(metadata)
    values: dict[Any, Any] = {}
    for name in metadata:
        if name in layout.RESERVED_ENTRIES:
            continue
        described = entry(metadata, name, dict)
        key = entry(described, "key", str) if "key" in described else name
        if key in values:
            raise StoreError(f"is damaged: the key {key!r} is there twice")
        values[key] = _read_entry(
            f"{folder}/{layout.file_stem(name)}", described, batch["batch_size"], shared_offsets
        )
    # The shapes are checked by now, and the constructor would take longer than mapping the files.
    return TensorDict._new_unsafe(values, nested=False, **batch)


def _read_entry(stem: str, described: Metadata, batch_size: torch.Size, shared_offsets: SharedOffsets) -> Any:
    if "type" not in described:
        return read_tensor(stem, described, batch_size, shared_offsets)
    child = _read_collection(stem, shared_offsets)
    # Asked of a tensorclass's TensorDict, because the class may have a field named batch_size.
    check_fits_batch((child._tensordict if is_tensorclass(child) else child).batch_size, batch_size)
    return child


def _as_tree_backed(folder: str, tree: TensorDict, extras: Metadata) -> Any:
    cls = find_tree_backed(entry(extras, "class", str))
    value = _validated(cls, cls._from_tree, tree, folder)
    if "holder" not in extras:
        return value
    holder = entry(extras, "holder", dict)
    return _HOLDERS[class_entry(holder)](value, **read_batch(holder))


def _validated(cls: type, build: Callable[[Any], Any], tree: Any, folder: str) -> Any:
    try:
        return build(tree)
    except (MemoryError, OSError):
        raise
    except Exception as error:
        # A user's __post_init__ may refuse with any exception.
        raise StoreError(f"does not hold a valid {cls.__name__}: {error}", file=folder) from error


def _read_value_stack(metadata: Metadata) -> NonTensorStack:
    batch = read_batch(entry(metadata, layout.EXTRAS, dict))

    def stacked(data: Any, sizes: tuple[int, ...]) -> Any:
        if not sizes:
            return NonTensorData(data, device=batch["device"])
        if type(data) is not list or len(data) != sizes[0]:
            raise damaged_entry(metadata, "data", f"lists of shape {list(batch['batch_size'])}")
        return NonTensorStack(*(stacked(item, sizes[1:]) for item in data))

    stack: NonTensorStack = stacked(metadata["data"], batch["batch_size"])
    if batch["names"] is not None:
        stack.names = batch["names"]
    return stack


def _read_members(folder: str, metadata: Metadata, cls: Any, shared_offsets: SharedOffsets) -> Any:
    batch, dim = read_batch(entry(metadata, layout.EXTRAS, dict)), entry(metadata, "stack_dim", int)
    member_size = list(batch["batch_size"])
    count = member_size.pop(dim)
    members = [_read_collection(f"{folder}/{index}", shared_offsets) for index in range(count)]
    if members:
        stack = cls(*members, stack_dim=dim)
    else:
        stack = cls(stack_dim=dim, batch_size=member_size, device=batch["device"])
    check_fits_batch(stack.batch_size, batch["batch_size"])
    if batch["names"] is not None:
        stack.names = batch["names"]
    return stack

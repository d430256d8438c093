"""Writing a tree as folders, one for each collection in it."""

from pathlib import Path
from typing import Any

import torch
from tensordict import (
    LazyStackedTensorDict,
    MetaData,
    NonTensorData,
    NonTensorDataBase,
    NonTensorStack,
    TensorDictBase,
    is_tensorclass,
)

from mmdata.errors import DataError
from mmdata.memmap import layout
from mmdata.memmap.batch import describe_batch
from mmdata.memmap.classes import TreeBacked, public_tag, tensorclass_name
from mmdata.memmap.json_values import check_json_value
from mmdata.memmap.metadata import Metadata, write_metadata
from mmdata.memmap.tensors import tensor_suffixes, write_tensor

# The keys from the root to the value that is being written. An error leaves them there, for its message.
Keys = list[str | int]


def write_tree(folder: Path, tree: object) -> None:
    keys: Keys = []
    try:
        _write_folder(folder, tree, keys)
    except DataError as error:
        what = "this" if not keys else f"the key {keys[0] if len(keys) == 1 else tuple(keys)!r}"
        raise DataError(f"cannot save {what}: {error.reason}") from None


def _write_folder(folder: Path, tree: object, keys: Keys) -> None:
    folder.mkdir(exist_ok=True)
    write_metadata(folder / layout.META_FILE, _write_contents(folder, tree, keys))


def _write_contents(folder: Path, tree: object, keys: Keys) -> Metadata:
    if isinstance(tree, TreeBacked):
        return _write_tree_backed(folder, tree, keys)
    if isinstance(tree, NonTensorDataBase):
        return _write_value(folder, tree, keys)
    if isinstance(tree, NonTensorStack):
        return _write_value_stack(folder, tree, keys)
    if isinstance(tree, LazyStackedTensorDict):
        return _write_members(folder, tree, layout.LAZY_STACK, keys)
    if is_tensorclass(tree) and not isinstance(tree, type):
        return _write_tensorclass(folder, tree, keys)
    if isinstance(tree, TensorDictBase):
        return _write_tensordict(folder, tree, keys)
    raise DataError(f"expected a TensorDict, a tensorclass or a Mesh, but got a {type(tree).__name__}")


def _write_tensordict(folder: Path, tree: TensorDictBase, keys: Keys) -> Metadata:
    metadata = {**_header(layout.TENSORDICT), **describe_batch(tree)}
    names = layout.EntryNames()
    for key, value in tree.items():
        name = names.claim(key, tensor_suffixes(value) if isinstance(value, torch.Tensor) else ())
        stem = folder / layout.file_stem(name)
        keys.append(key)
        if isinstance(value, torch.Tensor):
            metadata[name] = write_tensor(stem, value)
        else:
            _write_folder(stem, value, keys)
            metadata[name] = {"type": type(value).__name__}
        keys.pop()
        if name != key:
            metadata[name]["key"] = key
    return metadata


def _write_tree_backed(folder: Path, value: TreeBacked, keys: Keys) -> Metadata:
    tag = public_tag(type(value))
    if tag is None:
        raise DataError(f"{type(value).__name__} is not one of mmdata's own classes, so could not be loaded")
    return {**_write_tensordict(folder, value._to_tree(), keys), layout.EXTRAS: {"class": tag}}


def _write_tensorclass(folder: Path, tree: Any, keys: Keys) -> Metadata:
    fields = tree._tensordict
    # from_tensordict can leave values beside the TensorDict. A None field is stored by its absence.
    if beside := {key: value for key, value in tree._non_tensordict.items() if value is not None}:
        fields = fields.copy()
        for key, value in beside.items():
            fields.set(key, NonTensorData(value, batch_size=fields.batch_size))
    _write_folder(folder / layout.FIELDS_FOLDER, fields, keys)
    return _type_entry(tensorclass_name(type(tree)))


def _write_value(folder: Path, holder: NonTensorDataBase, keys: Keys) -> Metadata:
    kind = _type_entry(layout.SHARED_VALUE if isinstance(holder, MetaData) else layout.VALUE)
    batch = describe_batch(holder)
    if isinstance(holder.data, TreeBacked):
        metadata = _write_tree_backed(folder, holder.data, keys)
        metadata[layout.EXTRAS]["holder"] = {**kind, **batch}
        return metadata
    check_json_value(holder.data)
    # tensordict refuses unknown entries in this file, but lets anything into _metadata.
    return {**kind, "data": holder.data, "_metadata": {layout.EXTRAS: batch}, "_is_non_tensor": True}


def _write_value_stack(folder: Path, stack: NonTensorStack, keys: Keys) -> Metadata:
    if not _fits_one_file(stack):
        return _write_members(folder, stack, layout.VALUE_STACK, keys)
    data = stack.tolist()
    check_json_value(data)
    batch = describe_batch(stack)
    return {**_header(layout.VALUE_STACK), "stack_dim": 0, "device": None, "data": data, layout.EXTRAS: batch}


def _fits_one_file(values: Any) -> bool:
    if isinstance(values, NonTensorStack):
        return 0 not in values.batch_size and all(map(_fits_one_file, values.tensordicts))
    return not isinstance(values, MetaData) and not isinstance(values.data, TreeBacked)


def _write_members(folder: Path, stack: LazyStackedTensorDict, kind: str, keys: Keys) -> Metadata:
    batch = describe_batch(stack)
    for index, member in enumerate(stack.tensordicts):
        keys.append(index)
        _write_folder(folder / str(index), member, keys)
        keys.pop()
    dim = {"stack_dim": stack.stack_dim, "stack_dim_name": stack.names[stack.stack_dim]}
    return {**_header(kind), **dim, layout.EXTRAS: batch}


def _header(kind: str) -> Metadata:
    public_name = f"tensordict:{kind.rpartition('.')[2]}"
    return {**_type_entry(kind), "_class": public_name, "_format_version": layout.TENSORDICT_FORMAT_VERSION}


def _type_entry(kind: str) -> Metadata:
    return {"_type": f"<class '{kind}'>"}

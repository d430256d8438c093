"""A tensor of any kind as files and an entry of meta.json."""

from pathlib import Path

import torch
from tensordict import UnbatchedTensor

from mmdata.errors import DataError, StoreError
from mmdata.memmap.dense import read_dense, write_dense
from mmdata.memmap.layout import DATA_SUFFIX, PART_SHAPES_SUFFIX
from mmdata.memmap.metadata import Metadata, dtype_entry, entry, shape_entry
from mmdata.memmap.nested import SharedOffsets, read_nested, write_nested


def tensor_suffixes(tensor: torch.Tensor) -> tuple[str, ...]:
    return (DATA_SUFFIX, PART_SHAPES_SUFFIX) if tensor.is_nested else (DATA_SUFFIX,)


def write_tensor(stem: Path, tensor: torch.Tensor) -> Metadata:
    """Write the files whose names start with `stem`, and return the tensor's entry."""
    if isinstance(tensor, UnbatchedTensor):
        return {**write_tensor(stem, tensor._base_tensor()), "unbatched": True}
    _check_storable(tensor)
    described = {"device": "cpu", "dtype": str(tensor.dtype), "is_nested": tensor.is_nested}
    if tensor.is_nested:
        return {**described, **write_nested(stem, tensor)}
    write_dense(Path(f"{stem}{DATA_SUFFIX}"), [tensor])
    return {**described, "shape": list(tensor.shape)}


def _check_storable(tensor: torch.Tensor) -> None:
    if tensor.is_meta:
        raise DataError("a tensor on the meta device has no values")
    if tensor.is_quantized:
        raise DataError("a quantized tensor would lose its scale. Call dequantize() first")
    if tensor.layout == torch.jagged:
        return
    if tensor.layout != torch.strided:
        raise DataError(f"the layout {tensor.layout} is not supported. Call to_dense() first")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise DataError(f"a {type(tensor).__name__} is more than its bytes. Make it a plain tensor first")


def read_tensor(
    stem: str, described: Metadata, batch_size: torch.Size, shared_offsets: SharedOffsets
) -> torch.Tensor:
    if entry(described, "is_nested", bool):
        tensor = read_nested(stem, described, shared_offsets)
    else:
        tensor = read_dense(stem + DATA_SUFFIX, shape_entry(described), dtype_entry(described))
    if described.get("unbatched"):
        return UnbatchedTensor(tensor, batch_size)
    # Only the first size of a nested tensor is sure to be a number.
    shape = (tensor.size(0), *batch_size[1:]) if tensor.is_nested else tensor.shape
    check_fits_batch(shape, batch_size)
    return tensor


def check_fits_batch(shape: tuple[int, ...], batch_size: torch.Size) -> None:
    if shape[: len(batch_size)] != batch_size:
        raise StoreError(f"is damaged: the shape {list(shape)} does not fit batch size {list(batch_size)}")

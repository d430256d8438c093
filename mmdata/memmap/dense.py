"""A dense tensor as a file of raw row-major bytes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import torch

from mmdata.memmap.files import map_copy_on_write

# A strided or accelerator tensor is copied to be written, so this bounds the memory that a save needs.
_CHUNK_BYTES = 32 << 20


def write_dense(file: Path, tensors: Iterable[torch.Tensor]) -> None:
    """Write the tensors end to end. With no elements there is no file, as in tensordict's layout."""
    filled = [tensor for tensor in tensors if tensor.numel()]
    if not filled:
        return
    with file.open("xb") as stream:
        for tensor in filled:
            for chunk in _chunks(tensor.detach()):
                if chunk.element_size() == 1:
                    # torch cannot copy its packed and sub-byte dtypes, but it can copy their bytes.
                    chunk = chunk.resolve_neg().view(torch.uint8)
                stream.write(bytes_of(flat_on_cpu(chunk)))


def _chunks(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    size = tensor.numel() * tensor.element_size()
    if size <= _CHUNK_BYTES:
        yield tensor
    elif len(tensor) == 1:
        yield from _chunks(tensor[0])
    else:
        for rows in tensor.split(max(1, _CHUNK_BYTES * len(tensor) // size)):
            yield from _chunks(rows)


def flat_on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    # A lone element counts as contiguous at any stride, and a view as bytes needs a stride of 1.
    return tensor.as_strided((tensor.numel(),), (1,))


def bytes_of(values: torch.Tensor) -> memoryview:
    """Return the memory of a flat, contiguous tensor, also for dtypes that NumPy lacks."""
    return values.view(torch.uint8).numpy().data if len(values) else memoryview(b"")


def read_dense(file: str, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.frombuffer(map_copy_on_write(file, size), dtype=dtype).view(shape)

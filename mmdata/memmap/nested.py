"""A nested tensor as its parts end to end, and a table with the shape of each part."""

from pathlib import Path
from typing import Any

import torch

from mmdata.errors import StoreError
from mmdata.memmap.dense import read_dense, write_dense
from mmdata.memmap.layout import DATA_SUFFIX, PART_SHAPES_SUFFIX
from mmdata.memmap.metadata import Metadata, dtype_entry, entry, shape_entry

# torch combines two jagged tensors only if they hold the very same offsets, so equal ones are shared.
SharedOffsets = dict[bytes, torch.Tensor]


def write_nested(stem: Path, tensor: torch.Tensor) -> Metadata:
    """Write the tensor's files, and return what its entry must say of them."""
    write_parts = _write_jagged_parts if tensor.layout == torch.jagged else _write_strided_parts
    part_shapes, described = write_parts(Path(f"{stem}{DATA_SUFFIX}"), tensor.detach())
    write_dense(Path(f"{stem}{PART_SHAPES_SUFFIX}"), [part_shapes])
    return {"shape": list(part_shapes.shape), **described}


def _write_strided_parts(file: Path, tensor: torch.Tensor) -> tuple[torch.Tensor, Metadata]:
    parts = tensor.unbind()
    write_dense(file, parts)
    shapes = torch.tensor([part.shape for part in parts], dtype=torch.int64, device="cpu")
    return shapes.view(len(parts), tensor.dim() - 1), {}


def _write_jagged_parts(file: Path, tensor: Any) -> tuple[torch.Tensor, Metadata]:
    ragged_dim = tensor._ragged_idx
    values, offsets = tensor.values().movedim(ragged_dim - 1, 0), tensor.offsets().cpu()
    if tensor.lengths() is None:
        lengths = offsets.diff()
        write_dense(file, [values[offsets[0] : offsets[-1]]])
    else:
        lengths = tensor.lengths().cpu()
        spans = zip(offsets.tolist(), lengths.tolist(), strict=False)
        write_dense(file, (values[start : start + length] for start, length in spans))
    shapes = torch.tensor(values.shape, device="cpu").repeat(len(lengths), 1)
    shapes[:, 0] = lengths
    return shapes, {"jagged": {"ragged_dim": ragged_dim, "row_shape": list(values.shape[1:])}}


def read_nested(stem: str, described: Metadata, shared_offsets: SharedOffsets) -> torch.Tensor:
    table_file = stem + PART_SHAPES_SUFFIX
    n_parts, n_dims = shape_entry(described)
    shapes = read_dense(table_file, (n_parts, n_dims), torch.int64).clone()
    # Bounded in floating point first, so that the sums of int64 below cannot wrap round.
    if (shapes < 0).any() or shapes.clamp(min=1).double().prod(1).sum() >= 2**62:
        raise StoreError("is damaged: it holds impossible sizes", file=table_file)
    flat = read_dense(stem + DATA_SUFFIX, (int(shapes.prod(1).sum()),), dtype_entry(described))
    if "jagged" in described:
        return _as_jagged(flat, shapes, entry(described, "jagged", dict), shared_offsets)
    return _as_strided(flat, shapes)


def _as_strided(flat: torch.Tensor, shapes: torch.Tensor) -> torch.Tensor:
    if len(shapes) == 0:
        return torch.nested.nested_tensor([], dtype=flat.dtype, device="cpu")
    strides = torch.ones_like(shapes)
    strides[:, :-1] = shapes[:, 1:].flip(1).cumprod(1).flip(1)
    sizes = shapes.prod(1)
    return torch._nested_view_from_buffer(flat, shapes, strides, sizes.cumsum(0) - sizes)


def _as_jagged(
    flat: torch.Tensor, shapes: torch.Tensor, jagged: Metadata, shared_offsets: SharedOffsets
) -> torch.Tensor:
    row_shape, ragged_dim = shape_entry(jagged, "row_shape"), entry(jagged, "ragged_dim", int)
    if not 1 <= ragged_dim <= len(row_shape) + 1:
        raise StoreError(f"is damaged: there is no dimension {ragged_dim} to be ragged")
    offsets = torch.cat([shapes.new_zeros(1), shapes[:, 0].cumsum(0)])
    offsets = shared_offsets.setdefault(offsets.numpy().tobytes(), offsets)
    values = flat.view(int(offsets[-1]), *row_shape).movedim(0, ragged_dim - 1)
    return torch.nested.nested_tensor_from_jagged(values, offsets, jagged_dim=ragged_dim)

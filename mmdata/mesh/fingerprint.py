"""Detect that a tensor was edited in place: by its version counter, a partial hash or a full hash."""

from collections.abc import Iterable

import torch
import xxhash
from torch import Tensor

# Up to this size, a tensor is cheap enough to hash whole at every use.
SMALL_BYTES = 1 << 18
_SAMPLE_ROWS = 64
_CHUNK_ROWS = 1 << 16


def edit_count(tensor: Tensor) -> int | None:
    """Return how often torch has written to the tensor or its views, or None for an inference tensor."""
    return None if tensor.is_inference() else tensor._version


def sample_hash(tensors: Iterable[Tensor]) -> int:
    """Hash each small tensor whole, and the first, middle and last rows of each large one."""
    return _hash(rows for tensor in tensors for rows in _sample(tensor))


def full_hash(tensors: Iterable[Tensor]) -> int:
    return _hash(rows for tensor in tensors for rows in torch.atleast_1d(tensor).split(_CHUNK_ROWS))


def _sample(tensor: Tensor) -> list[Tensor]:
    if tensor.nbytes <= SMALL_BYTES:
        return [tensor]
    return [tensor[:_SAMPLE_ROWS], tensor[len(tensor) // 2 :][:_SAMPLE_ROWS], tensor[-_SAMPLE_ROWS:]]


def _hash(chunks: Iterable[Tensor]) -> int:
    digest = xxhash.xxh3_64()
    for chunk in chunks:
        if chunk.numel():
            packed = torch.empty(chunk.shape, dtype=chunk.dtype, device="cpu").copy_(chunk.detach())
            digest.update(packed.view(-1).view(torch.uint8).numpy().data)
    return int.from_bytes(digest.digest(), "big", signed=True)

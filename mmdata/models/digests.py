"""Hashes of weights and of a model's inputs."""

from collections.abc import Iterable, Mapping

import torch
import xxhash
from torch import Tensor

from mmdata.memmap.dense import bytes_of
from mmdata.mesh.fingerprint import full_hash


def weights_digest(tensors: Iterable[Tensor]) -> str:
    """Hash the weights as bfloat16, so that the precision they were loaded in does not count."""
    return f"{full_hash(tensor.to(torch.bfloat16) for tensor in tensors) % 2**64:016x}"


def encoder_digest(state: Mapping[str, Tensor]) -> str:
    return weights_digest(state[name] for name in sorted(state))


def hash_tensors(hashed: xxhash.xxh3_128, tensors: Mapping[str, Tensor]) -> xxhash.xxh3_128:
    """Add each tensor's name, dtype, shape and exact values to `hashed`, and return it."""
    for name, tensor in tensors.items():
        hashed.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        hashed.update(bytes_of(tensor.cpu().flatten().contiguous()))
    return hashed

"""A frozen vision tower's output, made once for each distinct image."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import torch
import xxhash

from mmdata.families.features import Features, Tower, Unit
from mmdata.models.digests import hash_tensors

_MAX_CACHE_BYTES = 1 << 30
# Pixel values in one pass: 32 of SmolVLM's tiles. A GPU needs a batch to be busy. On a CPU, one tile's
# activations fit the cache and a batch's do not.
_VALUES_AT_ONCE = {"cuda": 32 * 3 * 512 * 512}


class FeatureCache:
    """Runs a frozen tower on the images that it has not seen before. What it keeps is on the host."""

    def __init__(self, tower: Tower) -> None:
        self._tower = tower
        self._known: dict[bytes, Features] = {}
        self._n_bytes = 0

    def __call__(self, units: Sequence[Unit], device: torch.device) -> list[Features]:
        digests = [hash_tensors(xxhash.xxh3_128(), unit.inputs).digest() for unit in units]
        new = {digest: unit for digest, unit in zip(digests, units, strict=True) if digest not in self._known}
        made = dict(zip(new, self._run_tower(list(new.values()), device), strict=True))
        features = [made[digest] if digest in made else self._known[digest] for digest in digests]
        if self._n_bytes < _MAX_CACHE_BYTES:
            self._known |= made
            self._n_bytes += sum(tensor.nbytes for each in made.values() for tensor in each.values())
        return features

    @torch.no_grad()
    def _run_tower(self, units: list[Unit], device: torch.device) -> list[Features]:
        passes = _passes(units, _VALUES_AT_ONCE.get(device.type, 0))
        outputs = (features for group in passes for features in self._tower(group, device))
        return [{key: tensor.cpu() for key, tensor in features.items()} for features in outputs]


def _passes(units: list[Unit], max_values: int) -> Iterator[list[Unit]]:
    """Group neighbours that need no padding to be joined."""
    for _, alike in groupby(units, lambda unit: {key: each.shape[1:] for key, each in unit.inputs.items()}):
        group, n_values = list[Unit](), 0
        for unit in alike:
            size = unit.inputs["pixel_values"].numel()
            if group and (n_values + size > max_values or not (unit.is_single and group[0].is_single)):
                yield group
                group, n_values = [], 0
            group.append(unit)
            n_values += size
        yield group

"""Short digests by which a saved state recognises its dataset."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

_N_PROBES = 5
_TOKEN_KEYS = ("tokens", "input_ids", "chosen_input_ids")


def digest(arrays: Iterable[Any]) -> str:
    hashed = hashlib.blake2b(digest_size=8)
    for array in arrays:
        hashed.update(repr(np.asarray(array).tolist()).encode())
    return hashed.hexdigest()


def array_digest(arrays: Iterable[np.ndarray]) -> str:
    """Like `digest`, and fast for long arrays of integers."""
    hashed = hashlib.blake2b(digest_size=8)
    for array in arrays:
        hashed.update(np.ascontiguousarray(array, "<i8").data)
    return hashed.hexdigest()


def probe_digest(dataset: Any) -> str:
    """Hash the tokens of a few evenly spaced samples, which a moved or prepared copy shares."""
    indices = sorted({(len(dataset) - 1) * probe // (_N_PROBES - 1) for probe in range(_N_PROBES)})
    samples = (dataset[index] for index in indices)
    return digest(
        sample[key]
        for sample in samples
        if isinstance(sample, Mapping)
        for key in _TOKEN_KEYS
        if key in sample
    )

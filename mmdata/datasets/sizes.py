"""How large each sample is, for plans that are made before any sample is read."""

import os
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, Subset

from mmdata.errors import DataError
from mmdata.families.joining import count_images
from mmdata.mesh.any_mesh import count_points
from mmdata.progress import with_progress

SIZE_NAMES = ("tokens", "images", "mesh_points")
# The key under which a pack holds the samples that it was made of.
PACKED_SAMPLES = "packed_samples"


def checked_length(dataset: object) -> int:
    """The number of samples. A path or a single sample has a length too, and must not pass for a dataset."""
    if isinstance(dataset, str | bytes | os.PathLike):
        raise DataError(f"{dataset!r:.80} is not a dataset: open a store with PreparedDataset(path)")
    is_sample = isinstance(dataset, Mapping) and 0 not in dataset
    if is_sample or not isinstance(dataset, Sized) or not hasattr(dataset, "__getitem__"):
        raise DataError(f"a dataset with a length and indices is needed, not a {type(dataset).__name__}")
    return len(dataset)


def sample_sizes(dataset: Any) -> dict[str, torch.Tensor]:
    """The "tokens", "images" and "mesh_points" of each sample, as int64.

    They are the dataset's `sizes` if it has them. Otherwise every sample is built once.
    """
    if isinstance(dataset, IterableDataset):
        raise DataError("the sizes of a stream's samples are not known: prepare it first")
    n_samples = checked_length(dataset)
    if known := known_sizes(dataset) or _sizes_attribute(dataset):
        return known
    table = np.empty((len(SIZE_NAMES), n_samples), dtype=np.int64)
    for index in with_progress(range(n_samples), "Measuring samples"):
        table[:, index] = list(size_of(dataset[index]).values())
    return dict(zip(SIZE_NAMES, torch.from_numpy(table), strict=True))


def known_sizes(dataset: Any) -> dict[str, torch.Tensor] | None:
    """Like `sample_sizes`, but None where samples would have to be built."""
    if isinstance(dataset, Subset) and (whole := known_sizes(dataset.dataset)):
        return {name: sizes[torch.as_tensor(dataset.indices).long()] for name, sizes in whole.items()}
    return _sizes_attribute(dataset) if getattr(dataset, "has_sizes", True) else None


def size_of(sample: Mapping[str, Any]) -> dict[str, int]:
    """A pack counts as the sum of its samples, and a preference pair as the sum of its sides."""
    if not isinstance(sample, Mapping):
        raise DataError(f"a sample must be a dict, not a {type(sample).__name__}")
    if PACKED_SAMPLES in sample:
        sizes = [size_of(each) for each in sample[PACKED_SAMPLES]]
    elif "chosen_input_ids" in sample:
        sizes = [_size(sample, "input_ids", prefix) for prefix in ("chosen_", "rejected_")]
    elif "tokens" in sample:
        return _size(sample, "tokens", "")
    else:
        raise DataError(f"a sample has no 'tokens', only {list(sample)}")
    return {name: sum(size[name] for size in sizes) for name in SIZE_NAMES}


def _sizes_attribute(dataset: Any) -> dict[str, torch.Tensor] | None:
    sizes = getattr(dataset, "sizes", None)
    # Other libraries' datasets use the name for other things.
    if not isinstance(sizes, Mapping):
        return None
    known = {name: torch.as_tensor(sizes.get(name, ()), dtype=torch.int64) for name in SIZE_NAMES}
    if any(values.shape != (len(dataset),) for values in known.values()):
        raise DataError(f"a dataset's `sizes` must have one number a sample under each of {SIZE_NAMES}")
    return known


def _size(sample: Mapping[str, Any], tokens_key: str, prefix: str) -> dict[str, int]:
    return {
        "tokens": len(sample[prefix + tokens_key]),
        "images": count_images(sample, prefix),
        "mesh_points": sum(map(count_points, sample.get(f"{prefix}meshes", ()))),
    }

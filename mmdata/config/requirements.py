"""What a config requires of its data. `inspect` and `train` both check through here."""

from collections.abc import Sized
from typing import Any

import torch
from torch.utils.data import IterableDataset, Subset

from mmdata.batching.packed import PackedDataset
from mmdata.datasets.concat import ConcatDataset
from mmdata.datasets.mixed import MixedDataset
from mmdata.errors import DataError


def rows_of(dataset: Any, limit: int | None = None) -> list[tuple[Any, int]]:
    """For each of the first samples, the dataset that holds its conversation, and its index there."""
    if isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized):
        raise DataError("held-out rows must have a length: build eval_dataset without streaming")
    rows = _rows_of(dataset)[:limit]
    if not rows:
        raise DataError("eval_dataset has no samples")
    return rows


def _rows_of(dataset: Any) -> list[tuple[Any, int]]:
    if isinstance(dataset, PackedDataset):
        return _rows_of(dataset.ds)
    if isinstance(dataset, ConcatDataset | torch.utils.data.ConcatDataset):
        return [row for part in dataset.datasets for row in _rows_of(part)]
    if isinstance(dataset, Subset):
        rows = _rows_of(dataset.dataset)
        return [rows[index] for index in dataset.indices]
    if isinstance(dataset, MixedDataset):
        parts = {id(part): _rows_of(part) for part in dataset.datasets}
        return [parts[id(part)][index] for part, index in map(dataset._find, range(len(dataset)))]
    if not hasattr(dataset, "messages") or not hasattr(dataset, "model_transform"):
        raise DataError(
            f"held-out rows must be conversations with one answer, and a {type(dataset).__name__} has none. "
            "Use an instruct or chat dataset as eval_dataset, and not its store"
        )
    return [(dataset, index) for index in range(len(dataset))]

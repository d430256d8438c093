"""Where a sample comes from, for error messages. No row is read."""

from pathlib import Path
from typing import Any

from torch.utils.data import Subset

from mmdata.batching.packed import PackedDataset
from mmdata.datasets.row_dataset import RowDataset
from mmdata.datasets.wrappers import overrides_samples
from mmdata.errors import located


def _source_row(dataset: Any, index: int) -> tuple[int, Path | None] | None:
    if type(dataset) is Subset:
        return _source_row(dataset.dataset, int(dataset.indices[index]))
    if isinstance(dataset, RowDataset) and not overrides_samples(dataset, RowDataset, ["__len__"]):
        return dataset.source_row(index)
    return None


def at_origin(dataset: Any, index: int) -> located:
    """Give an error the sample's row in its source, or its index if the dataset does not tell that."""
    row, file = _source_row(dataset, index) or (index, None)
    return located(row=row, file=file)


def describe_origin(dataset: Any, index: int) -> str:
    if type(dataset) is PackedDataset:
        return ", ".join(describe_origin(dataset.ds, each) for each in dataset.sample_indices(index))
    if (origin := _source_row(dataset, index)) is None:
        return f"sample {index}"
    row, file = origin
    return f"row {row} of {file.name}" if file else f"row {row}"

"""Whether a dataset is known to give the same samples in every epoch."""

from typing import Any

import torch.utils.data

from mmdata.batching.packed import PackedDataset
from mmdata.datasets.concat import ConcatDataset
from mmdata.datasets.mixed import MixedDataset
from mmdata.datasets.row_dataset import RowDataset
from mmdata.datasets.wrappers import overrides_samples, walk
from mmdata.store.reading.dataset import PreparedDataset

# In these, an index names the same item in every epoch.
_FIXED_CONTAINERS = (
    *(ConcatDataset, MixedDataset, PackedDataset),
    *(torch.utils.data.ConcatDataset, torch.utils.data.Subset, list, tuple),
)


def has_fixed_samples(dataset: Any) -> bool:
    """A user's own class, or a transform that does not declare `random = False`, counts as random."""
    return all(map(_is_fixed, walk(dataset)))


def _is_fixed(dataset: Any) -> bool:
    if type(dataset) is PreparedDataset:
        return not dataset.random
    if isinstance(dataset, RowDataset) and not overrides_samples(dataset, RowDataset):
        return all(stage.random is False for stage in dataset.pipeline.stages)
    return type(dataset) in _FIXED_CONTAINERS

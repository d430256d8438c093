"""Making one dataset of the items of a config's `dataset` list."""

from collections.abc import Sequence
from typing import Any

from torch.utils.data import ChainDataset, IterableDataset

from mmdata.config.dataset_parts import DatasetPart
from mmdata.datasets.concat import ConcatDataset
from mmdata.datasets.mixed import MixedDataset
from mmdata.datasets.named import NamedDataset


def join_parts(parts: Sequence[DatasetPart], datasets: Sequence[Any]) -> Any:
    """Make one dataset of those of the parts: mixed if they have weights, and else one after another."""
    if not parts[0].is_listed:
        return datasets[0]
    if any(isinstance(dataset, IterableDataset) for dataset in datasets):
        # It only holds them. They are joined or mixed once each stream is in its store.
        return ChainDataset(datasets)
    named = [NamedDataset(dataset, part.name) for part, dataset in zip(parts, datasets, strict=True)]
    if parts[0].weight is None:
        return ConcatDataset(named)
    return MixedDataset(named, [part.weight for part in parts])

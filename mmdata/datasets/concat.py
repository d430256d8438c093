"""Datasets, one after another."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.utils.data import IterableDataset

from mmdata.datasets.joined import JoinedDataset
from mmdata.datasets.sizes import SIZE_NAMES, sample_sizes
from mmdata.errors import DataError
from mmdata.reprs import counted, listed


class ConcatDataset(JoinedDataset):
    """The samples of several datasets or stores, numbered through. To weight them, use `MixedDataset`."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        datasets = list(datasets)
        if any(isinstance(dataset, IterableDataset) for dataset in datasets):
            raise DataError("a stream has no length: join streams with torch.utils.data.ChainDataset")
        super().__init__(datasets, map(len, datasets))

    @property
    def packed(self) -> bool:
        """Whether the items are packs. torchtune's recipes choose their collate function by it."""
        return any(getattr(dataset, "packed", False) for dataset in self.datasets)

    @property
    def sizes(self) -> dict[str, torch.Tensor]:
        """The "tokens", "images" and "mesh_points" of each sample. Datasets without `sizes` are built."""
        parts = [sample_sizes(dataset) for dataset in self.datasets or [[]]]
        return {name: torch.cat([part[name] for part in parts]) for name in SIZE_NAMES}

    def with_children(self, children: Iterable[Any]) -> "ConcatDataset":
        """These datasets, joined in place of this one's."""
        return ConcatDataset(children)

    def __repr__(self) -> str:
        parts = listed(f"{len(dataset):,} of {type(dataset).__name__}" for dataset in self.datasets)
        return f"ConcatDataset({counted(len(self), 'sample')}{': ' if parts else ''}{parts})"

"""Errors that say which of several datasets they are about."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from mmdata.datasets.concat import ConcatDataset
from mmdata.datasets.sample import Sample
from mmdata.errors import DataError, StoreError


@dataclass
class in_dataset(AbstractContextManager["in_dataset"]):
    """Start the reason of a DataError or StoreError that is raised inside with this name, if there is one."""

    name: str | None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self.name and isinstance(error, DataError | StoreError):
            error.reason = f"in {self.name}: {error.reason}"
            error.args = (error.reason,)


class NamedDataset(ConcatDataset):
    """The samples of one dataset, whose errors carry its name."""

    def __init__(self, dataset: Any, name: str) -> None:
        super().__init__([dataset])
        self.name = name

    def with_children(self, children: Iterable[Any]) -> "NamedDataset":
        (dataset,) = children
        return NamedDataset(dataset, self.name)

    def __getitem__(self, index: int) -> Sample:
        with in_dataset(self.name):
            return super().__getitem__(index)

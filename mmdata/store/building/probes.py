"""Building a few of a dataset's samples, to plan its store."""

import itertools
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmdata.datasets.sample import Sample
from mmdata.datasets.streaming import StreamingDataset
from mmdata.errors import DataError, StoreError
from mmdata.io.rows.rows import Rows
from mmdata.store.building.media.augmented_images import UnstorableAugmentationError

# How far to look for a row with an image or a mesh.
_PROBED_ROWS = 16


@contextmanager
def probing() -> Iterator[None]:
    """End a probe quietly at a bad row, which the real pass will report."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except UnstorableAugmentationError:
        raise
    except (DataError, StoreError):
        pass


def first_samples(dataset: Any, *, spread: bool = False) -> Iterator[Sample]:
    """Build the first samples. `spread` adds as many from all over, since the first may be of one kind."""
    if isinstance(dataset, StreamingDataset):
        samples = itertools.islice(dataset.unsplit(), _PROBED_ROWS)
        if not spread or not isinstance(dataset.rows, Rows):
            return samples
        return itertools.chain(samples, dataset.unsplit(_later_positions(len(dataset.rows.numbers))))
    positions = (*range(len(dataset))[:_PROBED_ROWS], *(_later_positions(len(dataset)) if spread else ()))
    return (dataset[index] for index in positions)


def _later_positions(n_rows: int) -> list[int]:
    rest = range(_PROBED_ROWS, n_rows)
    return random.Random(0).sample(rest, min(len(rest), _PROBED_ROWS))


def count_probed(dataset: Any) -> int:
    """Return the most samples that `first_samples` builds with `spread`."""
    return 2 * _PROBED_ROWS if isinstance(dataset, StreamingDataset) else min(len(dataset), 2 * _PROBED_ROWS)

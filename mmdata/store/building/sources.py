"""The datasets that a dataset's samples come from, and a digest of what each sample is made of."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import count, groupby, tee
from pathlib import Path
from typing import Any, NamedTuple

import torch.utils.data

from mmdata.datasets.concat import ConcatDataset
from mmdata.datasets.mixed import MixedDataset
from mmdata.datasets.row_dataset import RowDataset
from mmdata.datasets.streaming import StreamingDataset
from mmdata.datasets.wrappers import map_leaves, overrides_samples, replaced_leaves
from mmdata.io.rows.rows import HeldRows, Rows
from mmdata.store.building.changes.fingerprint import row_digests

# Each sample of these is one sample of a dataset inside.
_SELECTING = (ConcatDataset, MixedDataset, torch.utils.data.ConcatDataset, torch.utils.data.Subset)
# More samples than a dataset has, so that a source and an index make one number.
_STRIDE = 1 << 40


class Item(NamedTuple):
    """What one sample is made of. `row` is the number that its random draws depend on, if that is known."""

    digest: bytes
    place: object
    row: int | None


def _selects(dataset: Any) -> bool:
    return type(dataset) in _SELECTING


def sources_of(dataset: Any) -> list[Any]:
    return replaced_leaves(dataset, _selects)


def rows_of(source: Any) -> Any:
    """Return the Rows or StreamedRows of a dataset whose samples are just what its pipeline makes of them."""
    methods = ("__getitem__", "__iter__", "__len__", "random_key")
    if isinstance(source, RowDataset) and not overrides_samples(source, RowDataset, methods):
        return source.all_rows
    if isinstance(source, StreamingDataset) and not overrides_samples(source, StreamingDataset, methods):
        return source.rows
    return None


def local_files(of_sources: Iterable[Any]) -> list[Path]:
    return [file for rows in of_sources if rows is not None for file in rows.files if isinstance(file, Path)]


def has_known_rows(dataset: Any) -> bool:
    return any(rows_of(each) is not None or type(each) in (list, tuple) for each in sources_of(dataset))


def items_of(dataset: Any, n_items: int) -> Iterator[Item]:
    folders = list(dict.fromkeys(file.parent for file in local_files(map(rows_of, sources_of(dataset)))))

    @cache
    def place_of(source: int, file: Any) -> object:
        """Tell where a row's media are. A local folder may move, and the files in it are compared."""
        return source, folders.index(file.parent) if isinstance(file, Path) else file and str(file.parent)

    for number, source, indices in _runs(dataset, range(n_items)):
        if (rows := rows_of(source)) is not None:
            numbers = _row_numbers(source, indices)
            contents, files = tee(rows.contents(numbers))
            digests = row_digests((content for content, _ in contents), rows.folder)
            yield from map(Item, digests, (place_of(number, file) for _, file in files), numbers)
        elif type(source) in (list, tuple):
            yield from (Item(digest, None, None) for digest in row_digests(source[each] for each in indices))
        else:
            yield from (Item(digest, number, None) for digest in row_digests(indices))


def _row_numbers(source: Any, indices: list[int]) -> list[int]:
    kept = source.selection if isinstance(source, RowDataset) else source.rows
    return list(kept.numbers[indices].tolist())


def _runs(dataset: Any, positions: range) -> Iterator[tuple[int, Any, list[int]]]:
    """Yield each run of these samples that comes from one source: its number, itself, and their indices."""
    sources, starts = sources_of(dataset), count(0, _STRIDE)
    if not _selects(dataset):
        yield 0, dataset, list(positions)
        return
    # Over ranges, the wrappers pick and repeat numbers as they would the samples.
    codes = map_leaves(dataset, lambda source: range(start := next(starts), start + len(source)), _selects)
    for number, run in groupby(map(codes.__getitem__, positions), lambda code: code // _STRIDE):
        yield number, sources[number], [code % _STRIDE for code in run]


def hold_rows(dataset: Any, positions: range) -> list[HeldRows]:
    """Read the rows of these samples, for a worker that does not see their files."""
    held: list[HeldRows] = [{} for _ in sources_of(dataset)]
    for number, source, indices in _runs(dataset, positions):
        if isinstance(rows := rows_of(source), Rows):
            held[number] |= rows.hold(_row_numbers(source, indices))
    return held


def with_held_rows(dataset: Any, held: list[HeldRows]) -> Any:
    """Return a copy of the dataset that can read only these rows, and needs no file for them."""
    of_sources = iter(held)

    def replace(source: Any) -> Any:
        rows, cells = rows_of(source), next(of_sources)
        if not isinstance(rows, Rows):
            return source
        if isinstance(source, RowDataset):
            return source.with_rows(rows.only(cells))
        stream = source.unsplit()
        stream.rows = rows.only(cells)
        return stream

    return map_leaves(dataset, replace, _selects)

"""Builds each sample as its dataset would, and notes the steps on the way."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch.utils.data

from mmdata.batching.packed import PackedDataset
from mmdata.datasets.concat import ConcatDataset
from mmdata.datasets.mixed import MixedDataset
from mmdata.datasets.row_dataset import RowDataset
from mmdata.datasets.sample import RandomKey, Sample
from mmdata.datasets.sft import MessageDataset
from mmdata.datasets.sizes import checked_length
from mmdata.datasets.streaming import StreamingDataset
from mmdata.datasets.text_completion import TextCompletionDataset
from mmdata.errors import DataError
from mmdata.io.media import loading_with
from mmdata.io.rows.row import Row
from mmdata.io.rows.rows import Reading, Rows
from mmdata.messages.message import Message
from mmdata.report.findings import Place
from mmdata.report.media import Facts, MediaCache, WatchedMedia
from mmdata.transforms.messages.chosen_rejected import SIDES

Part = Any


@dataclass
class Visit:
    """As much as became of a row. `sample` is None if it has an `error`, or if a filter left it out.

    `read` has the conversations as the message transform gave them, and `given` as the model transform got
    them. `media` are those of the first, each with its facts.
    """

    place: Place
    loader: WatchedMedia
    read: list[list[Message]] = field(default_factory=list)
    given: list[list[Message]] = field(default_factory=list)
    media: list[tuple[Any, Facts]] = field(default_factory=list)
    tools: Any = None
    was_read: bool = False
    has_mesh_transform: bool = False
    mesh_column: str | None = None
    sample: Sample | None = None
    error: Exception | None = None


def parts_of_dataset(dataset: Any) -> list[Part]:
    """The datasets that a pack, join or mix holds, each once."""
    if isinstance(dataset, PackedDataset):
        return parts_of_dataset(dataset.ds)
    joiners = (ConcatDataset, MixedDataset, torch.utils.data.ConcatDataset, torch.utils.data.ChainDataset)
    if isinstance(dataset, joiners):
        distinct = {id(each): each for each in dataset.datasets}
        return [part for each in distinct.values() for part in parts_of_dataset(each)]
    return [dataset]


def count_rows(part: Part) -> int | None:
    """None for a stream whose rows are not known beforehand."""
    if isinstance(part, StreamingDataset) and isinstance(part._rows, Rows) and part._filter_fn is None:
        return len(part._rows.numbers)
    return None if isinstance(part, torch.utils.data.IterableDataset) else checked_length(part)


def visits(part: Part, cache: MediaCache) -> Iterator[Visit]:
    watcher = _Watcher()
    for index, build in enumerate(_builds(part, watcher)):
        visit = watcher.visit = Visit(Place(index, None), WatchedMedia(cache))
        try:
            with loading_with(visit.loader):
                visit.sample = build()
        except Exception as error:  # A transform of the user's may raise anything at a row it did not expect.
            visit.error = error
            if not visit.was_read and isinstance(error, DataError) and error.row is not None:
                # Until a row is read, the only file that can be at fault is its data file.
                is_ours = isinstance(part, RowDataset | StreamingDataset)
                visit.place = Place(error.row, error.file) if is_ours else Place.of(error)
        if visit.sample is not None or visit.error is not None:
            yield visit


def _builds(part: Part, watcher: "_Watcher") -> Iterator[Callable[[], Sample | None]]:
    if isinstance(part, StreamingDataset):
        watched = watcher.watch(part._make_sample.__self__)  # type: ignore[attr-defined]

        def build(number: int, reading: Reading) -> Sample | None:
            with reading as row:
                is_wanted = part._filter_fn is None or part._filter_fn(row)
                return watched._sample(row, (part.seed, part.epoch, number)) if is_wanted else None

        return (partial(build, *numbered) for numbered in part._rows.share(0, 1))
    if isinstance(part, torch.utils.data.IterableDataset):
        return (partial(dict, sample) for sample in part)
    dataset = watcher.watch(part) if isinstance(part, RowDataset) else part
    return (partial(dataset.__getitem__, index) for index in range(len(dataset)))


class _Watcher:
    visit: Visit

    def watch(self, dataset: RowDataset) -> Any:
        """A copy that reports to `visit`. It runs its own class's code, so it fails just where that does."""
        watched: Any = copy.copy(dataset)
        watched._sample = partial(self._sample, dataset, watched._sample)
        if isinstance(dataset, MessageDataset):
            watched.message_transform = partial(self._messages, dataset.message_transform)
            watched._tokenize = partial(self._tokenize, watched._tokenize)
        return watched

    def _sample(self, dataset: Any, make: Callable[..., Sample], row: Row, key: RandomKey) -> Sample:
        visit = self.visit
        visit.place, visit.was_read = Place(row.index, str(row.file) if row.file else None), True
        visit.has_mesh_transform = getattr(dataset, "mesh_transform", None) is not None
        if type(dataset) is TextCompletionDataset:
            text = dataset._columns.text(row, "text", may_be_blank=True)
            visit.read = visit.given = [[Message("assistant", text)]]
        return make(row, key)

    def _messages(self, transform: Any, row: Any) -> Any:
        visit, output = self.visit, transform(row)
        if not isinstance(output, Mapping):
            return output
        conversations = (output[key] for key in ("messages", *SIDES) if isinstance(output.get(key), list))
        visit.read = [[_snapshot(m) for m in turns if isinstance(m, Message)] for turns in conversations]
        visit.tools = output.get("tools")
        parts = (part for turns in visit.read for message in turns for part in message.content)
        # The sides of a pair share their media.
        media = {id(part["content"]): part["content"] for part in parts if part["type"] != "text"}
        visit.media = [(medium, visit.loader.facts(medium)) for medium in media.values()]
        if visit.media and (columns := getattr(transform, "_columns", None)):
            visit.mesh_column = columns.name(row, "mesh")
        return output

    def _tokenize(self, tokenize: Callable[[dict[str, Any]], Sample], conversation: dict[str, Any]) -> Sample:
        self.visit.given.append(list(conversation.get("messages", ())))
        return tokenize(conversation)


def _snapshot(message: Message) -> Message:
    """A model transform may edit the messages that it is given."""
    snapshot = copy.copy(message)
    snapshot.content = [dict(part) for part in message.content]
    return snapshot

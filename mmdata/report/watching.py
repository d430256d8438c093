"""Build each sample as its dataset would, and record what each stage gives."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from torch.utils.data import IterableDataset, Subset

from mmdata.datasets.pipeline import HasPipeline, Pipeline, without_image_transform
from mmdata.datasets.sample import RandomKey, Sample
from mmdata.datasets.sizes import checked_length
from mmdata.datasets.stages import Conversation
from mmdata.datasets.streaming import StreamingDataset
from mmdata.datasets.wrappers import children_of, leaves
from mmdata.errors import Code, DataError, located
from mmdata.io.rows.rows import Rows
from mmdata.messages.message import Message
from mmdata.report.findings import Place
from mmdata.report.media import Facts, MediaCache, WatchedMedia
from mmdata.transforms.messages.columns import Columns


@dataclass
class Visit:
    """The record of building one row. `sample` is None if there is an `error`, or a filter left it out.

    `read` has the conversations as the message transform gave them, and `given` as the mesh transform left
    them. `media` are the images and meshes as read, and `transformed` the meshes that a mesh transform made.
    `sides` has the two samples of a preference pair, or the one sample under "".
    """

    place: Place
    loader: WatchedMedia
    read: list[list[Message]] = field(default_factory=list)
    given: list[list[Message]] = field(default_factory=list)
    media: list[tuple[Any, Facts]] = field(default_factory=list)
    transformed: list[tuple[Any, Facts]] = field(default_factory=list)
    sides: dict[str, Sample] = field(default_factory=dict)
    tools: Any = None
    was_read: bool = False
    has_mesh_transform: bool = False
    mesh_column: str | None = None
    # True while code runs that is given a mesh alone, so that its errors lack the column and file.
    is_at_meshes: bool = False
    sample: Sample | None = None
    error: Exception | None = None


def datasets_to_read(dataset: Any) -> list[Any]:
    """Return each dataset inside the wrappers once. A Subset stays whole, so only its rows are read."""
    return leaves(dataset, lambda each: () if isinstance(each, Subset) else children_of(each))


def count_rows(dataset: Any) -> int | None:
    """Return the number of rows, or None for a stream whose rows are not known beforehand."""
    if isinstance(dataset, StreamingDataset) and isinstance(dataset.rows, Rows) and dataset.filter_fn is None:
        return len(dataset.rows.numbers)
    return None if isinstance(dataset, IterableDataset) else checked_length(dataset)


def visits(dataset: Any, cache: MediaCache, *, is_augmented: bool = True) -> Iterator[Visit]:
    """Build each row. Without `is_augmented`, leave out the image transform, as an evaluation does."""
    if not is_augmented:
        dataset = without_image_transform(dataset)
    if has_pipeline := isinstance(dataset, HasPipeline):
        # The dataset's own class still gives the samples, so it fails just where it would in training.
        dataset = dataset.with_pipeline(_WatchedPipeline(*dataset.pipeline.stages, visit=lambda: visit))
    for index, build in enumerate(_row_builders(dataset)):
        visit = Visit(Place(index, None), WatchedMedia(cache))
        try:
            with located(code=Code.BAD_ROW):
                visit.sample = build()
        except Exception as error:  # A transform of the user's may raise anything at a row it did not expect.
            visit.error = error
            if not visit.was_read and isinstance(error, DataError) and error.row is not None:
                # Until a row is read, the only file that can be at fault is its data file.
                visit.place = Place(error.row, error.file) if has_pipeline else Place.of(error)
        if visit.sample is not None or visit.error is not None:
            yield visit


def _row_builders(dataset: Any) -> Iterator[Callable[[], Sample | None]]:
    if isinstance(dataset, StreamingDataset):
        return dataset.row_builders()
    if isinstance(dataset, IterableDataset):
        return (partial(dict, sample) for sample in dataset)
    return (partial(dataset.__getitem__, index) for index in range(len(dataset)))


@dataclass(frozen=True, kw_only=True)
class _WatchedPipeline(Pipeline):
    """Notes what each stage gives in the current row's `visit`."""

    visit: Callable[[], Visit]

    def __call__(self, row: Any, key: RandomKey) -> Sample:
        visit = self.visit()
        visit.place, visit.was_read = Place(row.index, str(row.file) if row.file else None), True
        visit.has_mesh_transform = self.meshes.transform is not None
        conversations = replace(self, loader=visit.loader).read(row)
        _note_messages(visit, conversations)
        if visit.media and isinstance(columns := getattr(self.messages.transform, "columns", None), Columns):
            visit.mesh_column = columns.name(row, "mesh")
        visit.is_at_meshes = True
        conversations = self.transform_meshes(conversations, key)
        visit.is_at_meshes = False
        visit.given = [list(conversation.get("messages", ())) for conversation in conversations]
        return self.tokenize(self.transform_images(conversations, key))


def _note_messages(visit: Visit, conversations: list[Conversation]) -> None:
    chats = (each["messages"] for each in conversations if "messages" in each)
    visit.read = [[_snapshot(turn) for turn in turns if isinstance(turn, Message)] for turns in chats]
    visit.tools = conversations[0].get("tools")
    parts = (part for turns in visit.read for message in turns for part in message.content)
    # The sides of a pair share their media.
    media = {id(part["content"]): part["content"] for part in parts if part["type"] != "text"}
    visit.media = [(medium, visit.loader.facts(medium)) for medium in media.values()]


def _snapshot(message: Message) -> Message:
    """Copy a message, since a model transform may edit those that it is given."""
    snapshot = copy.copy(message)
    snapshot.content = [dict(part) for part in message.content]
    return snapshot

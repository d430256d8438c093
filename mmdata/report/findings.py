"""A report. Apart from the examples' pictures, its fields are the keys of `mmdata inspect --json`."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mmdata.errors import DataError, StoreError


class Place(NamedTuple):
    """A row, counted from 0 in its data file. Where there is no file, `row` is the sample's index."""

    row: int | None
    data_file: str | None

    @classmethod
    def of(cls, error: DataError | StoreError) -> "Place":
        """Where an error names a row and a column, its file may be an image or a mesh."""
        return cls(error.row, error.file if error.row is None or error.column is None else None)


@dataclass(slots=True)
class Remark:
    """What is the matter with one row, or with a whole file if `row` is None."""

    split: str | None
    row: int | None
    data_file: str | None
    reason: str
    column: str | None = None
    file: str | None = None

    @classmethod
    def of(cls, error: DataError | StoreError, split: str | None, place: Place | None = None) -> "Remark":
        place = place or Place.of(error)
        reason = error.reason.removesuffix(f" (the row is in {place.data_file!r})")
        return cls(split, *place, reason, error.column, None if error.file == place.data_file else error.file)


@dataclass
class Group:
    cause: str
    rows: list[Remark] = field(default_factory=list)


@dataclass
class Spread:
    min: int
    median: int
    p95: int
    max: int

    @classmethod
    def of(cls, values: Sequence[int]) -> "Spread":
        return cls(*map(int, np.percentile(values, [0, 50, 95, 100], method="inverted_cdf")))


@dataclass
class Bin:
    first: int
    last: int
    count: int


@dataclass
class Packing:
    length: int
    packs: int
    fill: float


@dataclass
class Tokens:
    """Of the samples as they are after any cut. Each side of a preference pair is one sample."""

    samples: int
    total: int
    trained: int
    lengths: Spread
    histogram: list[Bin]
    max_seq_len: int | None
    cut_samples: int
    cut_tokens: int
    packing: Packing | None


@dataclass
class Images:
    count: int
    distinct: int
    widths: Spread
    heights: Spread


@dataclass
class FieldRange:
    """Over the finite values of all components. `non_finite` counts the meshes that have others."""

    meshes: int = 0
    min: float | None = None
    max: float | None = None
    non_finite: int = 0


@dataclass
class Meshes:
    count: int
    distinct: int
    points: Spread
    cells: Spread
    fields: dict[str, FieldRange]


@dataclass
class Span:
    """A run of tokens that are all trained or all masked. Without a tokenizer, a message."""

    trained: bool
    pieces: list[str]


@dataclass
class Picture:
    name: str
    size: str
    data_url: str | None


@dataclass
class Example:
    row: int | None
    data_file: str | None
    summary: str
    # Under "chosen" and "rejected" for a preference pair, and under "" otherwise.
    texts: dict[str, list[Span]]
    media: list[Picture]


@dataclass
class Split:
    """`rows` is None for a stream that was not read to its end."""

    name: str
    rows: int | None = 0
    checked: int = 0
    bad: int = 0
    tokens: Tokens | None = None
    images: Images | None = None
    image_tiles: int = 0
    meshes: Meshes | None = None
    transformed_meshes: Meshes | None = None
    examples: list[Example] = field(default_factory=list)

    @property
    def is_partial(self) -> bool:
        return self.checked != self.rows


@dataclass
class Proposal:
    layout: str
    column_map: dict[str, str | None]
    config: str


@dataclass
class Report:
    source: str
    tokenizer: str | None = None
    proposal: Proposal | None = None
    splits: list[Split] = field(default_factory=list)
    problems: list[Group] = field(default_factory=list)
    warnings: list[Group] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def is_partial(self) -> bool:
        return any(split.is_partial for split in self.splits)

    def to_json(self) -> dict[str, Any]:
        def without_pictures(items: list[tuple[str, Any]]) -> dict[str, Any]:
            return {key: value for key, value in items if key != "data_url"}

        fields = dataclasses.asdict(self, dict_factory=without_pictures)
        return {"ok": self.ok, "partial": self.is_partial, **fields}

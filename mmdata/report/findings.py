"""The data of a report. Apart from the pictures, its fields are the keys of `mmdata inspect --json`."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mmdata.config.credentials import hide_in_urls
from mmdata.errors import Code, DataError, StoreError
from mmdata.io.rows.rows import part_suffix

if TYPE_CHECKING:
    from mmdata.store.building.provenance import Source

_CAUSES = {str(code): code.cause for code in Code}

_ONLY_FOR_THE_PAGE = ("data_url", "is_sheet", "field_pictures")


class Place(NamedTuple):
    """A row, counted from 0 in its data file. Where there is no file, `row` is the sample's index."""

    row: int | None
    data_file: str | None

    @classmethod
    def of(cls, error: DataError | StoreError) -> "Place":
        """Return an error's place. If it names a row and a column, its file may be an image or a mesh."""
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

    def __post_init__(self) -> None:
        self.reason = hide_in_urls(self.reason)
        self.data_file, self.file = (each and hide_in_urls(each) for each in (self.data_file, self.file))


@dataclass
class Group:
    """The remarks that share a code. `cause` is the code's title, or a user's own code."""

    code: str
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
    """Token counts after any cut. Each side of a preference pair is one sample."""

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
    """The range of a field's finite values. `non_finite` counts the meshes that have NaN or infinity."""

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
    # A mesh's picture is a sheet of views, and is followed by one for each of the encoder's fields.
    is_sheet: bool = False
    field_pictures: list["Picture"] = field(default_factory=list)


@dataclass
class Example:
    row: int | None
    data_file: str | None
    summary: str
    # Under "chosen" and "rejected" for a preference pair, and under "" otherwise.
    texts: dict[str, list[Span]]
    media: list[Picture]

    def __post_init__(self) -> None:
        self.data_file = self.data_file and hide_in_urls(self.data_file)


@dataclass
class Split:
    """The figures and examples of one split. `rows` is None for a stream that was not read to its end."""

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
    # What made the samples, for each store of the split that records it.
    made_by: list["Source"] = field(default_factory=list)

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

    def add_problem(
        self, error: DataError | StoreError, split: str | None, place: Place | None = None, cause: str = ""
    ) -> None:
        place = place or Place.of(error)
        # The remark names the data file itself.
        reason = error.reason.removesuffix(part_suffix(repr(place.data_file)))
        file = None if error.file == place.data_file else error.file
        _add_to_group(self.problems, Remark(split, *place, reason, error.column, file), error.code, cause)

    def add_warning(self, code: Code, remark: Remark) -> None:
        _add_to_group(self.warnings, remark, str(code))

    def to_json(self) -> dict[str, Any]:
        def without_pictures(items: list[tuple[str, Any]]) -> dict[str, Any]:
            return {key: value for key, value in items if key not in _ONLY_FOR_THE_PAGE}

        fields = dataclasses.asdict(self, dict_factory=without_pictures)
        return {"ok": self.ok, "partial": self.is_partial, **fields}


def _add_to_group(groups: list[Group], remark: Remark, code: str, cause: str = "") -> None:
    cause = cause or _CAUSES.get(code, code)
    if not (group := next((each for each in groups if (each.code, each.cause) == (code, cause)), None)):
        groups.append(group := Group(code, cause))
    group.rows.append(remark)

"""The errors that users are meant to see, and the codes that tell their kinds apart."""

import ast
import difflib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, wraps
from multiprocessing import current_process
from typing import ParamSpec, Self, TypeVar

from mmdata.reprs import listed

P = ParamSpec("P")
T = TypeVar("T")

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_PLACE = re.compile(
    rf"(?:row (?P<row>\d+)(?:, )?)?(?:column (?P<column>{_QUOTED})(?:, )?)?(?:file (?P<file>{_QUOTED}))?: "
)
_CODE_NOTE = "mmdata error code: "


class Code(StrEnum):
    """Each kind of fault, with the title of its group in `mmdata inspect`. A released code never changes."""

    cause: str

    def __new__(cls, code: str, cause: str) -> Self:
        member = str.__new__(cls, code)
        member._value_, member.cause = code, cause
        return member

    INVALID_INPUT = "invalid_input", "an argument or other input is not valid"
    BAD_CONFIG = "bad_config", "the config is not valid"
    BAD_MODEL = "bad_model", "the model or its processor cannot be loaded, or is not supported"
    MISSING_EXTRA = "missing_extra", "an optional dependency is not installed"
    OVER_LIMIT = "over_limit", "the input is larger than a limit, which can be raised"
    MISSING_SOURCE = "missing_source", "there is no such data file or folder"
    BAD_SOURCE = "bad_source", "the data source cannot be read, or has no rows"
    BAD_ENCODING = "bad_encoding", "not valid UTF-8"
    BAD_JSON = "bad_json", "not valid JSON"
    BAD_CSV = "bad_csv", "not valid CSV"
    NOT_AN_OBJECT = "not_an_object", "a row must be a JSON object"
    MISSING_COLUMN = "missing_column", "there is no such column"
    NULL_CELL = "null_cell", "the cell is missing or null"
    EMPTY_CELL = "empty_cell", "the cell is empty"
    BAD_ROW = "bad_row", "the row cannot be turned into messages"
    UNKNOWN_ROLE = "unknown_role", "a turn has no known role"
    BAD_TURN_ORDER = "bad_turn_order", "the turns are too few, or in the wrong order"
    MEDIA_MISMATCH = "media_mismatch", "the row's images or meshes do not match their places in the turns"
    MISSING_FILE = "missing_file", "there is no such file"
    BAD_URL = "bad_url", "the URL cannot be read"
    NETWORK_FAULT = "network_fault", "the download failed for a reason that may pass"
    UNKNOWN_IMAGE_FORMAT = "unknown_image_format", "this is not an image in a format that Pillow reads"
    BAD_IMAGE = "bad_image", "the image is damaged or cannot be used"
    IMAGE_TRANSFORM_FAILED = "image_transform_failed", "the image transform does not give an image"
    BAD_MESH_FILE = "bad_mesh_file", "the mesh file cannot be read"
    MESH_TRANSFORM_FAILED = "mesh_transform_failed", "the mesh transform refuses the mesh"
    MISSING_FIELD = "missing_field", "the mesh lacks a field"
    BAD_FIELD = "bad_field", "a field of the mesh has the wrong width or type"
    NON_FINITE_FIELD = "non_finite_field", "a field of the mesh has NaN or values too large for float32"
    NON_FINITE_POINTS = "non_finite_points", "the mesh has coordinates that are NaN or too large for float32"
    UNSUPPORTED_MEDIA = "unsupported_media", "the model does not take the row's images or meshes"
    BAD_TEXT = "bad_text", "the text holds half of a surrogate pair, such as a cut emoji"
    TOKENIZING_FAILED = "tokenizing_failed", "the model transform or chat template refuses the conversation"
    NOTHING_TO_TRAIN = "nothing_to_train", "the conversation has nothing to train on"
    MARKED_BAD = "marked_bad", "the row marks its answer as bad, as rows for KTO do"
    NO_ANSWER = "no_answer", "a held-out row needs an answer to compare with"
    TOO_LONG = "too_long", "the prompt does not fit max_seq_len"
    TOO_LONG_FOR_PACK = "too_long_for_pack", "the sample is longer than a pack"
    BAD_SAMPLE = "bad_sample", "the sample is malformed, or cannot be batched"
    NOT_STORABLE = "not_storable", "the sample holds a value that cannot be stored"
    BAD_STORE = "bad_store", "stored data is damaged, or is not what was asked for"
    MISSING_SHARD = "missing_shard", "the shard is missing"
    STORE_MISFIT = "store_misfit", "the store was made for another model or transform"
    # Only `mmdata inspect` gives the rest. All but the first two are warnings.
    EXCEPTION = "exception", "another type of exception was raised"
    UNKNOWN_LAYOUT = "unknown_layout", "the layout of the rows is not recognised"
    DUPLICATE_ROW = "duplicate_row", "duplicate rows"
    EQUAL_ANSWERS = "equal_answers", "the chosen and the rejected answer are the same"
    LEAKED_ROW = "leaked_row", "held-out rows that are also trained on"
    LEAKED_IMAGE = "leaked_image", "held-out images that are also trained on"
    LEAKED_MESH = "leaked_mesh", "held-out meshes that are also trained on"
    CUT_SAMPLE = "cut_sample", "samples that are cut to max_seq_len"
    UNTRAINED_SAMPLE = "untrained_sample", "samples without a trained token"
    EMPTY_MESSAGE = "empty_message", "rows with an empty message"
    UNUSED_TAG = "unused_tag", "tags that stay text"
    SPELLED_TOKEN = "spelled_token", "special tokens that are trained as text, since keep_tokens lacks them"
    DROPPED_REASONING = "dropped_reasoning", "reasoning that the chat template leaves out"
    NON_FINITE_MESH = "non_finite_mesh", "meshes with NaN or infinite values"


class _LocatedError(Exception):
    code: str

    def __init__(
        self,
        reason: str,
        *,
        row: int | None = None,
        column: str | None = None,
        file: str | os.PathLike[str] | None = None,
        code: str | None = None,
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.row = row
        self.column = column
        self.file = None if file is None else os.fspath(file)
        if code:
            self.code = str(code)
        if reason.startswith(f"Caught {type(self).__name__} in "):
            self._restore_from_worker_traceback(reason)

    @cached_property
    def __notes__(self) -> list[str]:  # type: ignore[override]
        # A DataLoader's worker, which is a daemon, sends back only a traceback. A note puts the code in it.
        return [f"{_CODE_NOTE}{self.code}"] if current_process().daemon else []

    def _restore_from_worker_traceback(self, traceback: str) -> None:
        # A DataLoader sends only the text of a worker's traceback, and calls the class with it.
        frames, found, text = traceback.rpartition(f"\n{type(self).__module__}.{type(self).__name__}: ")
        if not found:
            return
        if note := re.fullmatch(rf"(?s)(.*)\n{_CODE_NOTE}([^\n]+)(.*)", text):
            text, self.code = note[1] + note[3], note[2]
        self.add_note(frames)
        self.reason = text.rstrip("\n")
        if place := _PLACE.match(self.reason):
            self.reason = self.reason[place.end() :]
            self.row = int(place["row"]) if place["row"] else None
            self.column = ast.literal_eval(place["column"] or "None")
            self.file = ast.literal_eval(place["file"] or "None")
        self.args = (self.reason,)

    def __str__(self) -> str:
        known = {"row": self.row, "column": self.column, "file": self.file}
        place = ", ".join(f"{name} {value!r}" for name, value in known.items() if value is not None)
        return f"{place}: {self.reason}" if place else self.reason


class DataError(_LocatedError, ValueError):
    __doc__ = """Bad input. `row` (counted from 0), `column` and `file` say where, and `reason` says what.

`code` names the kind of fault, and stays the same between releases. Your own errors may pass any string.
mmdata uses these codes, of which "exception" and those after it appear only in `mmdata inspect`:
""" + "".join(f"\n- ``{code}``: {code.cause}" for code in Code)
    code = str(Code.INVALID_INPUT)


class StoreError(_LocatedError):
    """Stored data that is damaged, or not what was asked for. It has the attributes of a `DataError`."""

    code = str(Code.BAD_STORE)


class TransformOutputError(TypeError, ValueError):
    """A model transform gave the wrong kind of result. The row is not at fault, so it is never skipped.

    It is a ValueError too, as in torchtune.
    """


class DataLossWarning(UserWarning):
    """Rows were skipped, or samples were cut."""


# Every row passes through several of these, and contextlib's forms cost three times as much.
@dataclass(kw_only=True)
class located(AbstractContextManager["located"]):
    """Add a row, column, file or code to a DataError or StoreError that is raised inside and lacks it."""

    row: int | None = None
    column: str | None = None
    file: str | os.PathLike[str] | None = None
    code: Code | None = None

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        @wraps(function)
        def call(*arguments: P.args, **keywords: P.kwargs) -> T:
            try:
                return function(*arguments, **keywords)
            except _LocatedError:
                with self:
                    raise

        return call

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, _LocatedError):
            error.row = self.row if error.row is None else error.row
            error.column = self.column if error.column is None else error.column
            if error.file is None and self.file is not None:
                error.file = os.fspath(self.file)
            if self.code and error.code == Code.INVALID_INPUT:
                error.code = str(self.code)


@contextmanager
def as_data_error(reason: str, kinds: tuple[type[Exception], ...] = (Exception,)) -> Iterator[None]:
    """Turn another library's error into a DataError. `reason` may name `{error}` and its type, `{kind}`."""
    try:
        yield
    except DataError:
        raise
    except kinds as error:
        raise DataError(reason.format(error=error, kind=type(error).__name__)) from error


def suggest(name: object, choices: Iterable[object]) -> str:
    """Return the end of a message about an unknown name: the nearest choice, and all of them."""
    names = [str(choice) for choice in choices]
    by_folded = {choice.casefold(): choice for choice in names}
    nearest = difflib.get_close_matches(str(name).casefold(), by_folded, n=1)
    hint = f"Did you mean {by_folded[nearest[0]]!r}? " if nearest else ""
    return f"{hint}There are: {listed(map(repr, names), 30)}" if names else "There are none"

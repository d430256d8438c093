"""The errors that users are meant to see."""

import ast
import difflib
import os
import re
from collections.abc import Iterable

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_PLACE = re.compile(
    rf"(?:row (?P<row>\d+)(?:, )?)?(?:column (?P<column>{_QUOTED})(?:, )?)?(?:file (?P<file>{_QUOTED}))?: "
)


class _LocatedError(Exception):
    """An error that says where it happened: `row` (counted from 0), `column` and `file`, each if known."""

    def __init__(
        self,
        reason: str,
        *,
        row: int | None = None,
        column: str | None = None,
        file: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.row = row
        self.column = column
        self.file = None if file is None else os.fspath(file)
        if reason.startswith(f"Caught {type(self).__name__} in "):
            self._restore_from_worker_traceback(reason)

    def _restore_from_worker_traceback(self, traceback: str) -> None:
        # A DataLoader sends only the text of a worker's traceback, and calls the class with it.
        frames, found, text = traceback.rpartition(f"\n{type(self).__module__}.{type(self).__name__}: ")
        if not found:
            return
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
    """Bad input. `row` (counted from 0), `column` and `file` say where, and `reason` says what."""


class StoreError(_LocatedError):
    """Stored data that is damaged, or not what was asked for. `file` says where, and `reason` says what."""


class located:
    """Add what the caller knows of the place to a DataError or StoreError raised further in."""

    # A class, since every row passes through several of these and a generator costs three times as much.
    def __init__(
        self, *, row: int | None = None, column: str | None = None, file: str | os.PathLike[str] | None = None
    ) -> None:
        self._place = row, column, file

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, _LocatedError):
            return
        row, column, file = self._place
        if error.row is None:
            error.row = row
        if error.column is None:
            error.column = column
        if error.file is None and file is not None:
            error.file = os.fspath(file)


def suggest(name: object, choices: Iterable[object]) -> str:
    """The end of a message about an unknown name: the nearest choice, and all of them."""
    names = [str(choice) for choice in choices]
    by_folded = {choice.casefold(): choice for choice in names}
    nearest = difflib.get_close_matches(str(name).casefold(), by_folded, n=1)
    hint = f"Did you mean {by_folded[nearest[0]]!r}? " if nearest else ""
    listed = ", ".join(map(repr, names[:30])) + (", ..." if len(names) > 30 else "")
    return f"{hint}There are: {listed}" if names else "There are none"

"""Remarks on rows, grouped by their cause."""

import re

from mmdata.report.findings import Group, Remark

_TURN = re.compile(r"^turn \d+: ")
# A quotation may have been cut short, and an apostrophe opens none.
_PARTICULARS = re.compile(r"""(?<!\w)(['"])(?:\\.|(?!\1).)*(?:\1|$)|(?<![\w-])\d+(?:[.,]\d+)*""")
_START_OF_DETAILS = re.compile(r": |\. | \(|, (?:not|nor|unlike) |\n")


class Remarks:
    def __init__(self) -> None:
        self._by_cause: dict[str, list[Remark]] = {}

    def add(self, remark: Remark, cause: str | None = None) -> None:
        self._by_cause.setdefault(cause or cause_of(remark.reason), []).append(remark)

    def groups(self) -> list[Group]:
        """The commonest cause first."""
        groups = [Group(cause, rows) for cause, rows in self._by_cause.items()]
        return sorted(groups, key=lambda group: -len(group.rows))


def cause_of(reason: str) -> str:
    """The first clause of an error, without the names and numbers that differ from row to row."""
    general = _PARTICULARS.sub("\0", _TURN.sub("", reason))
    return _START_OF_DETAILS.split(general, maxsplit=1)[0].replace("\0", "...")

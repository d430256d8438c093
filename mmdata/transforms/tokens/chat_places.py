"""Where a text or a tool call lies in a rendered conversation: in what changes when a mark replaces it."""

import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from mmdata.errors import DataError
from mmdata.transforms.tokens.chat_format import Call, Piece, Swaps
from mmdata.transforms.tokens.chat_turns import Marks

# For fewer items, a rendering for each is about as fast as a shared one.
MIN_SHARED = 3


class Place(NamedTuple):
    """The span that changes, and whether the text around it stays the same."""

    start: int
    stop: int
    is_alone: bool


class Places:
    """Finds items in `text`, which `apply` renders. `ending` matches what closes a turn.

    Attributes:
        found: The places that are known so far.
    """

    def __init__(
        self, text: str, apply: Callable[[Swaps], str], marks: Marks, ending: re.Pattern[str]
    ) -> None:
        self._text, self._apply, self._marks, self._ending = text, apply, marks, ending
        self.found: dict[Piece | Call, Place] = {}

    def of(self, item: Piece | Call) -> Place:
        """Return an item's place. Unless it is known, that takes a rendering of the whole conversation."""
        if item not in self.found:
            mark = self._marks.new()
            before, *afters = self._apply({item: mark}).split(mark)
            if len(afters) != 1:
                raise DataError(f"the model's chat template drops or repeats message {item.message}")
            self.found[item] = _changed(self._text, before, afters[0])
        return self.found[item]

    def find_together(self, items: Collection[Piece | Call]) -> None:
        """Find items of different turns with one rendering, if their marks change no other turn."""
        if len(items) < MIN_SHARED:
            return
        marked = {self._marks.new(): item for item in items}
        # An item that is not found here gets a rendering of its own, which also reports any error.
        with suppress(DataError):
            self.found |= self._compare(self._apply({item: mark for mark, item in marked.items()}), marked)

    def _compare(self, other: str, marked: dict[str, Piece | Call]) -> dict[Piece | Call, Place]:
        """Compare the text with another rendering turn by turn. Return nothing unless the turns pair up."""
        in_order = [mark for mark in self._marks.pattern.findall(other) if mark in marked]
        repeats_a_mark = len(in_order) != len(set(in_order))
        if repeats_a_mark or self._ending.findall(other) != self._ending.findall(self._text):
            return {}
        places, offset = {}, 0
        for turn, other_turn in zip(self._turns(self._text), self._turns(other), strict=True):
            marks = [mark for mark in self._marks.pattern.findall(other_turn) if mark in marked]
            if not marks and turn != other_turn:
                return {}
            if len(marks) == 1:
                start, stop, is_alone = _changed(turn, *other_turn.split(marks[0]))
                # Other arguments always change the text around them, such as their keys.
                if is_alone or isinstance(marked[marks[0]], Call):
                    places[marked[marks[0]]] = Place(offset + start, offset + stop, is_alone)
            offset += len(turn)
        return places

    def _turns(self, text: str) -> Iterator[str]:
        start = 0
        for match in self._ending.finditer(text):
            yield text[start : match.end()]
            start = match.end()
        yield text[start:]


def _changed(text: str, before: str, after: str) -> Place:
    start = common_prefix_length(before, text)
    n_after = common_prefix_length(after[::-1], text[start:][::-1])
    return Place(start, len(text) - n_after, (start, n_after) == (len(before), len(after)))


def common_prefix_length(part: str, text: str) -> int:
    if text.startswith(part):
        return len(part)
    # Bisection compares whole runs at once, where a loop would take a step for each character.
    return bisect_left(range(len(part)), True, key=lambda at: not text.startswith(part[: at + 1]))

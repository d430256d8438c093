"""Where a turn of tool calls starts in a rendered conversation: where it differs from a plain answer."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from mmdata.errors import DataError
from mmdata.transforms.tokens import chat_places
from mmdata.transforms.tokens.chat_format import Call, ChatFormat, Piece, Turn
from mmdata.transforms.tokens.chat_places import Place, common_prefix_length
from mmdata.transforms.tokens.chat_reasoning import before_open_tag
from mmdata.transforms.tokens.chat_turns import CALL_ID, Marks


class CallStarts:
    """Finds the starts of turns of calls in `text`, which is the rendering of `turns`."""

    def __init__(
        self, form: ChatFormat, turns: list[Turn], tools: Sequence[Any], marks: Marks, text: str
    ) -> None:
        self._form, self._turns, self._tools, self._marks, self._text = form, turns, tools, marks, text
        self._found: dict[int, int] = {}

    def of(self, index: int) -> int:
        """Return a turn's start. Unless it is known, that takes a rendering of the conversation."""
        start = self._found[index] if index in self._found else self._first_difference(index)[0]
        return before_open_tag(self._text, start)

    def find_together(self, indices: Sequence[int], places: Mapping[Piece | Call, Place]) -> None:
        """Find the starts of turns that the template opens with the very same text, in the same situation.

        The first and the last of them are compared with a plain answer, and must agree.
        """
        questions = [index for index, turn in enumerate(self._turns) if turn.role == "user"]
        alike: dict[tuple[str, str, bool], dict[int, int]] = defaultdict(dict)
        for index in indices:
            if found := self._opening(index, places):
                has_later_question = bool(questions) and index < questions[-1]
                alike[found[1], self._turns[index - 1].role, has_later_question][index] = found[0]
        for (opening, *_), positions in alike.items():
            if len(positions) >= chat_places.MIN_SHARED:
                with suppress(DataError):  # `of` raises it again, for the first turn that has it.
                    self._share_start(positions, len(opening))

    def _opening(self, index: int, places: Mapping[Piece | Call, Place]) -> tuple[int, str] | None:
        """Return all that the template writes from the previous turn's text to this one's, and where."""
        before, own = bounds_of_opening(self._turns, index)
        if before is None or not all(item in places for item in (before, *own)):
            return None
        start = places[before].stop
        text = self._text[start : min(places[item].start for item in own)]
        # Calls differ in their names and ids. A start that lies after the name is not shared.
        text = text.rpartition(self._turns[index].calls[0].name or "\0")[0] or text
        return start, CALL_ID.sub(lambda id_: "#" * len(id_[0]), text)

    def _share_start(self, positions: dict[int, int], length: int) -> None:
        results = set()
        for index in (min(positions), max(positions)):
            start, rest = self._first_difference(index)
            results.add((start - positions[index], rest))
        (offset, rest), *others = results
        if not others and 0 <= offset <= length:
            for index, position in positions.items():
                # A turn's own text may happen to go on as the plain answer's header does.
                if not (rest and self._text.startswith(rest[0], position + offset)):
                    self._found[index] = position + offset

    def _first_difference(self, index: int) -> tuple[int, str]:
        """Return where the text leaves the header of a plain answer in this turn, and the header's rest."""
        # The later questions stay, since templates write the turns after the last one differently.
        later, mark = self._turns[index:], self._marks.new()
        later = later[next((at for at, turn in enumerate(later) if turn.role == "user"), len(later)) :]
        plain = [*self._turns[:index], Turn("assistant", [Piece(mark)]), *later]
        header = self._form.apply(plain, {}, self._tools).partition(mark)[0]
        start = common_prefix_length(header, self._text)
        if self._form.ending["call"].search(header, start):
            message = self._turns[index].calls[0].message
            raise DataError(f"cannot tell where the chat template starts message {message}")
        return start, header[start:]


def bounds_of_opening(turns: Sequence[Turn], index: int) -> tuple[Piece | None, list[Piece | Call]]:
    """Return the previous turn's last text, if any, and the items that this turn may start with."""
    last = turns[index - 1].pieces[-1] if index and turns[index - 1].pieces else None
    return last if last and last.text else None, [*turns[index].pieces[:1], turns[index].calls[0]]

"""Where in a rendered conversation each trained piece of it landed.

Few templates mark the assistant's text, and comparing rendered prefixes fails wherever the last turn renders
differently. So the whole chat is rendered again with texts swapped for marks: what differs between the two is
those texts.
"""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from mmdata.errors import DataError
from mmdata.transforms.tokens.chat_calls import CallStarts, bounds_of_opening
from mmdata.transforms.tokens.chat_format import Call, ChatFormat, Piece, Swaps, Turn
from mmdata.transforms.tokens.chat_places import Place, Places
from mmdata.transforms.tokens.chat_reasoning import ReasoningFormat
from mmdata.transforms.tokens.chat_turns import Marks

Span = tuple[int, int]


class Rendering:
    """The text of one conversation, checked to have lost nothing but reasoning.

    Attributes:
        dropped_reasoning: The trained messages whose reasoning the template leaves out.
    """

    def __init__(
        self, form: ChatFormat, turns: list[Turn], tools: Sequence[Any], marks: Marks, as_prompt: bool
    ) -> None:
        self._form, self._turns, self._tools, self._marks = form, turns, tools, marks
        self._as_prompt = as_prompt
        self.text = self._apply({})
        pieces = [piece for turn in turns for piece in turn.pieces]
        self._marked = {marks.new(): piece for piece in pieces if piece.text is not None}
        reasonings = {marks.new(): turn.reasoning for turn in turns if turn.reasoning}
        swaps: Swaps = {piece: mark for mark, piece in (self._marked | reasonings).items()}
        self._skeleton = form.apply(turns, swaps, tools, as_prompt, recurs=True)
        counts = Counter(marks.pattern.findall(self._skeleton))
        self._check_pieces(pieces, counts)
        written = {mark: piece for mark, piece in reasonings.items() if mark in counts}
        self._marked |= written
        self._written_reasoning = set(written.values())
        dropped = (piece for mark, piece in reasonings.items() if mark not in written)
        self.dropped_reasoning = [piece.message for piece in dropped if piece.trained]
        self._check_calls_and_tools()

    def _apply(self, swaps: Swaps) -> str:
        return self._form.apply(self._turns, swaps, self._tools, self._as_prompt)

    def is_current(self) -> bool:
        return not self._form.reads_clock or self._apply({}) == self.text

    def _check_pieces(self, pieces: Sequence[Piece], counts: Counter[str]) -> None:
        image_token, mesh = self._form.image_token, self._marks.mesh
        if image_token and self.text.count(image_token) != sum(piece.text is None for piece in pieces):
            raise DataError("the model's chat template drops or repeats an image")
        if self.text.count(mesh) != sum(piece.text.count(mesh) for piece in pieces if piece.text):
            raise DataError("the model's chat template drops or repeats a mesh")
        for mark, piece in self._marked.items():
            if piece.trained and counts[mark] != 1:
                raise DataError(f"the model's chat template drops or repeats message {piece.message}")
            if piece.text and mark not in counts:
                raise DataError(f"the model's chat template drops message {piece.message}")

    def _check_calls_and_tools(self) -> None:
        calls: dict[Any, str] = {call: self._marks.new() for turn in self._turns for call in turn.calls}
        if not calls and not self._tools:
            return
        names = [self._marks.new() for _ in self._tools]
        tools = list(map(_renamed_tool, self._tools, names))
        text = self._form.apply(self._turns, calls, tools, self._as_prompt)
        written = set(self._marks.pattern.findall(text))
        for call, mark in calls.items():
            if mark not in written:
                raise DataError(f"the model's chat template drops a tool call of message {call.message}")
        for index, name in enumerate(names):
            if name not in written:
                raise DataError(f"the model's chat template drops tool {index}")

    def trained_spans(self, reasoning_format: ReasoningFormat) -> tuple[list[Span], int | None]:
        """Return the trained spans, and where the last answer stops if it is trained and left open."""
        known = self._spans_if_copied(trimmed=False) or self._spans_if_copied(trimmed=True)
        if not known or any(turn.calls for turn in self._turns):
            self._find_together(known)
        spans: list[Span] = []
        open_answer = None
        for index, turn in enumerate(self._turns):
            texts = [piece for piece in turn.pieces if piece.text is not None]
            has_trained_calls = any(call.trained for call in turn.calls)
            wanted = [piece for piece in texts if piece.trained or has_trained_calls]
            of_pieces = {piece: known.get(piece) or self._piece_span(piece) for piece in wanted}
            spans += [span for piece, span in of_pieces.items() if piece.trained]
            masked = [span for piece, span in of_pieces.items() if not piece.trained]
            start, reasoning = None, turn.reasoning
            if reasoning in self._written_reasoning and (reasoning.trained or has_trained_calls):
                start, stop = known.get(reasoning) or self._piece_span(reasoning)
                start, stop = reasoning_format.with_delimiters(self.text, start, stop)
                (spans if reasoning.trained else masked).append((start, stop))
            if has_trained_calls:
                span, is_ended = self._calls_span(index, start)
                spans += _subtract_spans(span, sorted(masked))
                open_answer = None if is_ended else span[1]
            elif texts and texts[-1].trained and turn.eot and not turn.calls:
                stop = of_pieces[texts[-1]][1]
                if ending := self._ending_span(turn, stop):
                    spans.append(ending)
                elif turn.role == "assistant" and turn is self._turns[-1]:
                    open_answer = stop
        return spans, open_answer

    def _spans_if_copied(self, trimmed: bool) -> dict[Piece, Span]:
        """Find the spans of all pieces at once, for the many templates that only copy or trim a text."""
        spans, growth = {}, 0

        def fill(match: re.Match[str]) -> str:
            nonlocal growth
            if (piece := self._marked.get(match[0])) is None:
                return match[0]
            text = str(piece.text).strip() if trimmed else str(piece.text)
            spans[piece] = (match.start() + growth, match.start() + growth + len(text))
            growth += len(text) - len(match[0])
            return text

        return spans if self._marks.pattern.sub(fill, self._skeleton) == self.text else {}

    @cached_property
    def _places(self) -> Places:
        return Places(self.text, self._apply, self._marks, self._form.any_ending)

    @cached_property
    def _call_starts(self) -> CallStarts:
        return CallStarts(self._form, self._turns, self._tools, self._marks, self.text)

    def _find_together(self, known: Mapping[Piece, Span]) -> None:
        """Find many items with each rendering, since one for every item would take quadratic time."""
        # The items of a group are in different turns.
        groups: dict[object, list[Piece | Call]] = defaultdict(list)
        called = []
        for index, turn in enumerate(self._turns):
            has_trained_calls = any(call.trained for call in turn.calls)
            for at, piece in enumerate(turn.pieces):
                if piece.text is not None and (piece.trained or has_trained_calls):
                    groups[turn.role, at].append(piece)
            if turn.reasoning in self._written_reasoning and (turn.reasoning.trained or has_trained_calls):
                groups["reasoning"].append(turn.reasoning)
            elif has_trained_calls:
                called.append(index)
                if before := bounds_of_opening(self._turns, index)[0]:
                    groups["before calls"].append(before)
                groups["first call"].append(turn.calls[0])
            if has_trained_calls:
                groups["last call"].append(turn.calls[-1])
        found = self._places.found
        found |= {piece: Place(*span, True) for piece, span in known.items()}
        for items in groups.values():
            self._places.find_together([item for item in items if item not in found])
        self._call_starts.find_together(called, found)

    def _piece_span(self, piece: Piece) -> Span:
        start, stop, is_alone = self._places.of(piece)
        given, written = _no_spaces(str(piece.text)), _no_spaces(self.text[start:stop])
        if given == written:
            return start, stop
        if given and (earlier := _start_of_suffix(given, self.text, stop)) is not None:
            # An answer's own <think> can look the same as the empty one that the template gave the mark.
            return earlier, stop
        remaining = iter(given)
        if all(character in remaining for character in written):
            warnings.warn(
                "the model's chat template leaves out part of some answers, such as the reasoning of earlier "
                "turns. That part is not trained",
                stacklevel=1,
            )
        elif not is_alone:
            raise DataError(f"the model's chat template rewrites message {piece.message} past recognition")
        return start, stop

    def _ending_span(self, turn: Turn, stop: int) -> Span | None:
        kind = "assistant" if turn.role == "assistant" else "user"
        if turn.pieces[-1].text is None:
            match = self._form.ending[kind].search(self.text, stop)
        else:
            # With the space before it, since writing that is how the model decides to stop.
            match = self._form.spaced_ending[kind].match(self.text, stop)
        return match.span() if match else None

    def _calls_span(self, index: int, reasoning_start: int | None) -> tuple[Span, bool]:
        """Return the span of a turn of tool calls, and whether an end-of-turn token closes it."""
        calls = self._turns[index].calls
        if not all(call.trained for call in calls):
            reason = f"message {calls[0].message} starts a turn of tool calls of which some are masked"
            raise DataError(reason)
        start = self._call_starts.of(index) if reasoning_start is None else reasoning_start
        match = self._form.ending["call"].search(self.text, self._places.of(calls[-1]).stop)
        if match is None and index < len(self._turns) - 1:
            raise DataError(f"cannot tell where the chat template ends message {calls[-1].message}")
        return (start, match.end() if match else len(self.text)), match is not None


def _renamed_tool(tool: Mapping[str, Any], name: str) -> dict[str, Any]:
    if isinstance(tool.get("function"), Mapping):
        return {**tool, "function": _renamed_tool(tool["function"], name)}
    return {**tool, "name": name}


def _no_spaces(text: str) -> str:
    return "".join(text.split())


def _subtract_spans(span: Span, holes: Sequence[Span]) -> list[Span]:
    edges = [span[0], *(edge for hole in holes if span[0] <= hole[0] < span[1] for edge in hole), span[1]]
    return list(zip(edges[::2], edges[1::2], strict=True))


def _start_of_suffix(suffix: str, text: str, stop: int) -> int | None:
    """Return where `suffix` starts if the text up to `stop` ends with it, leaving aside white space."""
    characters = (at for at in range(stop - 1, -1, -1) if not text[at].isspace())
    start = None
    for wanted in reversed(suffix):
        if (start := next(characters, None)) is None or text[start] != wanted:
            return None
    return start

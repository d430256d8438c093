"""A conversation rendered by the model's own chat template, and where each piece of it landed.

Few templates mark the assistant's text, and comparing rendered prefixes fails wherever the last turn renders
differently. So the whole chat is rendered again with texts swapped for marks: what differs between the two is
those texts.
"""

import re
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

from mmdata.errors import DataError
from mmdata.messages.message import Message
from mmdata.transforms.tokens.chat_format import Call, ChatFormat, Piece, Swaps, Turn, any_of
from mmdata.transforms.tokens.chat_turns import Marks, describe_tools, to_turns

Span = tuple[int, int]
# For each mark: the texts that replace it in turn, and the list that collects where they land.
_Expansions = dict[str, tuple[Iterator[str], list[Span]]]

_MAX_ATTEMPTS = 5


@dataclass
class RenderedChat:
    """The text that the tokenizer gets, with spans of its characters."""

    text: str
    trained: list[Span] = field(default_factory=list)
    images: list[Span] = field(default_factory=list)
    meshes: list[Span] = field(default_factory=list)
    literals: list[Span] = field(default_factory=list)  # Users' text that spells a control token.


class ChatTemplate:
    """Renders messages. `closing` is added after a last answer that the template leaves open."""

    def __init__(self, form: ChatFormat, control_tokens: Collection[str], closing: str | None) -> None:
        self._form = form
        self._control_token = re.compile(any_of(control_tokens))
        self._closing = closing

    def render(
        self,
        messages: Sequence[Message],
        tools: Sequence[Any],
        *,
        image_texts: Sequence[str],
        mesh_text: str,
        as_prompt: bool,
    ) -> RenderedChat:
        """Render with `image_texts` in place of the images, and `mesh_text` in place of each mesh."""
        marks = Marks("".join(m.text_content for m in messages) + str(tools), self._control_token)
        turns, tools = to_turns(messages, self._form, marks), marks.escape(tools)
        if tools and not self._form.writes_tools:
            describe_tools(turns[0], tools)
            tools = []
        chat, open_answer = self._render_turns(turns, tools, marks, as_prompt)
        if open_answer is not None:
            self._close_last_answer(chat, open_answer)

        expansions: _Expansions = {
            mark: (repeat(token), chat.literals) for token, mark in marks.literals.items()
        }
        expansions[marks.mesh] = (repeat(mesh_text), chat.meshes)
        if self._form.image_token:
            expansions[self._form.image_token] = (iter(image_texts), chat.images)
        _expand_marks(chat, expansions)
        return chat

    def _render_turns(
        self, turns: list[Turn], tools: Sequence[Any], marks: Marks, as_prompt: bool
    ) -> tuple[RenderedChat, int | None]:
        """Render the turns and find the trained spans. Start over if the template's date changes."""
        for _ in range(_MAX_ATTEMPTS):
            rendering = _Rendering(self._form, turns, tools, marks, as_prompt)
            try:
                spans, open_answer = ([], None) if as_prompt else rendering.trained_spans()
            except DataError:
                if rendering.is_current():
                    raise
                continue
            if rendering.is_current():
                return RenderedChat(rendering.text, spans), open_answer
        raise DataError("the model's chat template writes a time that changes too fast to compare renderings")

    def _close_last_answer(self, chat: RenderedChat, answer_stop: int) -> None:
        if self._closing is None:
            warnings.warn(
                "the model's chat template writes no end-of-turn token after the last answer, so the model "
                "is not taught to stop there. HuggingFaceTransform(..., append_eos=True) adds one",
                stacklevel=1,
            )
            return
        start = len(chat.text) if chat.text[answer_stop:].strip() else answer_stop
        chat.text += self._closing
        chat.trained.append((start, len(chat.text)))


class _Rendering:
    """The text of one conversation, checked to have lost nothing."""

    def __init__(
        self, form: ChatFormat, turns: list[Turn], tools: Sequence[Any], marks: Marks, as_prompt: bool
    ) -> None:
        self._form, self._turns, self._tools, self._marks = form, turns, tools, marks
        self._as_prompt = as_prompt
        self.text = self._apply({})
        pieces = [piece for turn in turns for piece in turn.pieces]
        self._marked = {marks.new(): piece for piece in pieces if piece.text is not None}
        self._skeleton = self._apply({piece: mark for mark, piece in self._marked.items()})
        self._check_pieces(pieces)
        self._check_calls_and_tools()

    def _apply(self, swaps: Swaps) -> str:
        return self._form.apply(self._turns, swaps, self._tools, self._as_prompt)

    def is_current(self) -> bool:
        return not self._form.reads_clock or self._apply({}) == self.text

    def _check_pieces(self, pieces: Sequence[Piece]) -> None:
        image_token, mesh = self._form.image_token, self._marks.mesh
        if image_token and self.text.count(image_token) != sum(piece.text is None for piece in pieces):
            raise DataError("the model's chat template drops or repeats an image")
        if self.text.count(mesh) != sum(piece.text.count(mesh) for piece in pieces if piece.text):
            raise DataError("the model's chat template drops or repeats a mesh")
        for mark, piece in self._marked.items():
            if piece.trained and self._skeleton.count(mark) != 1:
                raise DataError(f"the model's chat template drops or repeats message {piece.message}")
            if piece.text and mark not in self._skeleton:
                raise DataError(f"the model's chat template drops message {piece.message}")

    def _check_calls_and_tools(self) -> None:
        calls: dict[Any, str] = {call: self._marks.new() for turn in self._turns for call in turn.calls}
        if not calls and not self._tools:
            return
        names = [self._marks.new() for _ in self._tools]
        tools = list(map(_renamed_tool, self._tools, names))
        text = self._form.apply(self._turns, calls, tools, self._as_prompt)
        for call, mark in calls.items():
            if mark not in text:
                raise DataError(f"the model's chat template drops a tool call of message {call.message}")
        for index, name in enumerate(names):
            if name not in text:
                raise DataError(f"the model's chat template drops tool {index}")

    def trained_spans(self) -> tuple[list[Span], int | None]:
        """Return the trained spans, and where the last answer stops if it is trained and left open."""
        known = self._spans_if_copied(trimmed=False) or self._spans_if_copied(trimmed=True)
        spans: list[Span] = []
        open_answer = None
        for index, turn in enumerate(self._turns):
            texts = [piece for piece in turn.pieces if piece.text is not None]
            has_trained_calls = any(call.trained for call in turn.calls)
            wanted = [piece for piece in texts if piece.trained or has_trained_calls]
            of_pieces = {piece: known.get(piece) or self._piece_span(piece) for piece in wanted}
            spans += [span for piece, span in of_pieces.items() if piece.trained]
            if has_trained_calls:
                masked = [span for piece, span in of_pieces.items() if not piece.trained]
                span, is_ended = self._calls_span(index)
                spans += _subtract_spans(span, masked)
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

    def _differing_span(self, item: Piece | Call) -> tuple[Span, bool]:
        """Return the span that changes when a mark replaces the item, and whether the rest stays the same."""
        mark = self._marks.new()
        before, *afters = self._apply({item: mark}).split(mark)
        if len(afters) != 1:
            raise DataError(f"the model's chat template drops or repeats message {item.message}")
        start = _common_prefix_length(before, self.text)
        n_after = _common_prefix_length(afters[0][::-1], self.text[start:][::-1])
        return (start, len(self.text) - n_after), (start, n_after) == (len(before), len(afters[0]))

    def _piece_span(self, piece: Piece) -> Span:
        (start, stop), is_alone = self._differing_span(piece)
        given, written = _no_spaces(str(piece.text)), _no_spaces(self.text[start:stop])
        if given == written:
            return start, stop
        if given and _no_spaces(self.text[:stop]).endswith(given):
            # An answer's own <think> can look the same as the empty one that the template gave the mark.
            return [match.start() for match in re.finditer(r"\S", self.text[:stop])][-len(given)], stop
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
        ending = any_of(self._form.endings["assistant" if turn.role == "assistant" else "user"])
        if turn.pieces[-1].text is None:
            match = re.compile(ending).search(self.text, stop)
        else:
            # With the space before it, since writing that is how the model decides to stop.
            match = re.compile(rf"\s*(?:{ending})").match(self.text, stop)
        return match.span() if match else None

    def _calls_span(self, index: int) -> tuple[Span, bool]:
        """Return the span of a turn's tool calls, and whether an end-of-turn token closes it."""
        calls, mark = self._turns[index].calls, self._marks.new()
        if not all(call.trained for call in calls):
            reason = f"message {calls[0].message} starts a turn of tool calls of which some are masked"
            raise DataError(reason)
        # The span starts where the turn differs from a plain answer. The later questions stay, since
        # templates write the turns after the last one differently.
        later = self._turns[index:]
        later = later[next((at for at, turn in enumerate(later) if turn.role == "user"), len(later)) :]
        plain = [*self._turns[:index], Turn("assistant", [Piece(mark)]), *later]
        header = self._form.apply(plain, {}, self._tools).partition(mark)[0]
        start = _common_prefix_length(header, self.text)
        ending = re.compile(any_of(self._form.endings["call"]))
        if ending.search(header, start):
            raise DataError(f"cannot tell where the chat template starts message {calls[0].message}")
        if shared_tag_start := re.search(r"<[^<>\s]*\Z", header[:start]):
            start = shared_tag_start.start()
        match = ending.search(self.text, self._differing_span(calls[-1])[0][1])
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


def _common_prefix_length(part: str, text: str) -> int:
    if text.startswith(part):
        return len(part)
    return next((at for at, (a, b) in enumerate(zip(part, text, strict=False)) if a != b), len(text))


def _expand_marks(chat: RenderedChat, expansions: _Expansions) -> None:
    """Replace each mark by its next text, note where that is, and move the trained spans along."""
    growths: list[tuple[int, int]] = []

    def moved(position: int) -> int:
        return position + sum(growth for end, growth in growths if end <= position)

    def replace(match: re.Match[str]) -> str:
        texts, spans = expansions[match[0]]
        text, start = next(texts), moved(match.start())
        # Without the newlines around an image, which can share a token with those of the next.
        spans.append((start + len(text) - len(text.lstrip()), start + len(text.rstrip())))
        growths.append((match.end(), len(text) - len(match[0])))
        return text

    chat.text = re.sub(any_of(expansions), replace, chat.text)
    chat.trained = [(moved(start), moved(stop)) for start, stop in chat.trained]

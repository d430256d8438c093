"""A conversation rendered by the model's own chat template, with its media and its trained spans."""

import re
import warnings
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

from mmdata.errors import DataError
from mmdata.messages.message import Message
from mmdata.transforms.tokens.chat_format import ChatFormat, Turn, any_of
from mmdata.transforms.tokens.chat_reasoning import ReasoningFormat
from mmdata.transforms.tokens.chat_spans import Rendering, Span
from mmdata.transforms.tokens.chat_turns import Marks, describe_tools, to_turns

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
    dropped_reasoning: list[int] = field(default_factory=list)  # The trained messages that lost theirs.


class ChatTemplate:
    """Renders messages. `closing` is added after a last answer that the template leaves open."""

    def __init__(self, form: ChatFormat, control_tokens: Collection[str], closing: str | None) -> None:
        self._form = form
        self._control_token = re.compile(any_of(control_tokens))
        self._closing = closing
        self.reasoning = ReasoningFormat.of(form)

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
        texts = (message.text_content + (message.reasoning or "") for message in messages)
        marks = Marks("".join(texts) + str(tools), self._control_token)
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
            rendering = Rendering(self._form, turns, tools, marks, as_prompt)
            try:
                spans, open_answer = ([], None) if as_prompt else rendering.trained_spans(self.reasoning)
            except DataError:
                if rendering.is_current():
                    raise
                continue
            if rendering.is_current():
                return RenderedChat(
                    rendering.text, spans, dropped_reasoning=rendering.dropped_reasoning
                ), open_answer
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


def _expand_marks(chat: RenderedChat, expansions: _Expansions) -> None:
    """Replace each mark by its next text, note where that is, and move the trained spans along."""
    # Where each mark ends, and by how much the text has grown up to there.
    ends: list[int] = []
    growths = [0]

    def moved(position: int) -> int:
        return position + growths[bisect_right(ends, position)]

    def replace(match: re.Match[str]) -> str:
        texts, spans = expansions[match[0]]
        text, start = next(texts), moved(match.start())
        # Without the newlines around an image, which can share a token with those of the next.
        spans.append((start + len(text) - len(text.lstrip()), start + len(text.rstrip())))
        ends.append(match.end())
        growths.append(growths[-1] + len(text) - len(match[0]))
        return text

    if not any(mark in chat.text for mark in expansions):
        return
    chat.text = re.sub(any_of(expansions), replace, chat.text)
    chat.trained = [(moved(start), moved(stop)) for start, stop in chat.trained]

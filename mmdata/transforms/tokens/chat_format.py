"""A model's chat template, and what small trial conversations show about how it writes turns."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby
from typing import Any

from jinja2 import TemplateError

from mmdata.errors import DataError
from mmdata.io.lru_cache import LRUCache
from mmdata.messages.reasoning import REASONING_KEYS

# In place of a key: the template takes reasoning as a typed part of the content, as some of Mistral's do.
_AS_PART = "content"
_RENDERINGS_BYTES = 1 << 20


@dataclass(eq=False)
class Piece:
    """A run of a message's text, or with None an image."""

    text: str | None
    message: int = 0
    trained: bool = False


@dataclass(eq=False)
class Call:
    name: str
    arguments: Any
    id: str
    message: int = 0
    trained: bool = False


@dataclass
class Turn:
    """One message as a template takes it. `answers` is the call that a tool's reply belongs to."""

    role: str
    pieces: list[Piece]
    calls: list[Call] = field(default_factory=list)
    answers: Call | None = None
    eot: bool = True
    reasoning: Piece | None = None


# Texts that stand in for pieces, and for the arguments of calls.
Swaps = Mapping[Piece | Call, str]


def any_of(texts: Collection[str]) -> str:
    """Return a regular expression that matches any of the texts, preferring the longest."""
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


class ChatFormat:
    """Applies the template of a tokenizer or processor.

    Attributes:
        image_token: What the template writes for an image, or None for a text-only model.
        reads_clock: Whether the template may write the date or time.
        added_token: Matches any token that was added to the tokenizer's vocabulary.
        example: A short conversation as the template writes it.
        endings: For "user", "assistant" and "call", the texts that may close such a turn.
        ending, spaced_ending: Their patterns, without and with white space before them.
        any_ending: Matches the ending of any turn.
        writes_calls, writes_replies, writes_tools: Whether the template has its own form for tool calls,
            for tools' replies, and for tool schemas.
        writes_reasoning: Whether it has a place for reasoning, before a last answer or before a tool call.
    """

    def __init__(self, processor: Any, variables: Mapping[str, Any]) -> None:
        self._tokenizer = getattr(processor, "tokenizer", processor)
        is_text_only = processor is self._tokenizer
        self.image_token: str | None = None if is_text_only else processor.image_token
        self.reads_clock = "strftime_now" in str(processor.chat_template)
        self._variables = dict(variables)
        if not is_text_only:
            template = processor.chat_template
            template = template["default"] if isinstance(template, dict) else template
            self._variables.setdefault("chat_template", template)
        added = [token.content for token in self._tokenizer.added_tokens_decoder.values()]
        self.added_token = re.compile(any_of([token for token in added if token.strip()]))
        self._arguments_as_text = False
        self._no_content: str | None = ""
        self._reasoning_key: str | None = None
        self._choose_content_form(prefer_parts=not is_text_only)
        self.example = self.trial(trial_chat("Q1x", "A1x", "Q2x", "A2x"))
        before_next, at_end = _between(self.example, "A1x", "Q2x"), _between(self.example, "A2x")
        self.endings = {"assistant": self._endings(before_next, at_end)}
        self.endings["user"] = self._user_endings()
        self._detect_tool_support()
        self.ending = {kind: re.compile(any_of(texts)) for kind, texts in self.endings.items()}
        self.spaced_ending = {
            kind: re.compile(rf"\s*(?:{any_of(texts)})") for kind, texts in self.endings.items()
        }
        self.any_ending = re.compile(any_of([text for texts in self.endings.values() for text in texts]))
        self.writes_reasoning = self._choose_reasoning_key()

    def apply(
        self,
        turns: Sequence[Turn],
        swaps: Swaps,
        tools: Sequence[Any] = (),
        as_prompt: bool = False,
        *,
        recurs: bool = False,
    ) -> str:
        """Render the turns. `recurs` says that other rows may give the same input, so the text is kept."""
        chat = [self._message(turn, swaps) for turn in turns]
        if recurs and not self.reads_clock and not tools and not any(turn.calls for turn in turns):
            key = (repr(chat), as_prompt, str(self._tokenizer.chat_template))
            return self._renderings.get(key, partial(self._render, chat, (), as_prompt), len)
        return self._render(chat, tools, as_prompt)

    @cached_property
    def _renderings(self) -> LRUCache:
        return LRUCache(_RENDERINGS_BYTES)

    def _render(self, chat: list[dict[str, Any]], tools: Sequence[Any], as_prompt: bool) -> str:
        try:
            text: str = self._tokenizer.apply_chat_template(
                chat,
                tools=list(tools) or None,
                tokenize=False,
                add_generation_prompt=as_prompt,
                **self._variables,
            )
        except (TemplateError, TypeError, ValueError, LookupError, AttributeError) as error:
            raise DataError(f"the model's chat template refuses the conversation: {error}") from error
        return text

    def _message(self, turn: Turn, swaps: Swaps) -> dict[str, Any]:
        texts = [swaps.get(piece, piece.text) for piece in turn.pieces]
        message: dict[str, Any] = {"role": turn.role, "content": self._content(texts)}
        if turn.reasoning and self._reasoning_key:
            reasoning = swaps.get(turn.reasoning, turn.reasoning.text)
            if self._reasoning_key == _AS_PART:
                message["content"] = [{"type": "thinking", "thinking": reasoning}, *_parts(texts)]
            else:
                message[self._reasoning_key] = reasoning
        if turn.calls:
            message["tool_calls"] = [self._call(call, swaps) for call in turn.calls]
        if turn.answers:
            message |= {"name": turn.answers.name, "tool_call_id": turn.answers.id}
        return message

    def _content(self, texts: Sequence[str | None]) -> str | list[dict[str, str]] | None:
        if not texts:
            return self._no_content
        if not self._takes_parts:
            return "".join(str(self.image_token) if text is None else text for text in texts)
        return _parts(texts)

    def _call(self, call: Call, swaps: Swaps) -> dict[str, Any]:
        arguments = {"key": swaps[call]} if call in swaps else call.arguments
        if self._arguments_as_text:
            arguments = json.dumps(arguments, ensure_ascii=False)
        return {"type": "function", "id": call.id, "function": {"name": call.name, "arguments": arguments}}

    def trial(self, turns: Sequence[Turn], tools: Sequence[Any] = (), as_prompt: bool = False) -> str:
        """Return the text of a trial conversation, or nothing if the template refuses it."""
        with suppress(DataError):
            return self.apply(turns, {}, tools, as_prompt)
        return ""

    def reasoning_trials(self, reasoning: str) -> tuple[str, str]:
        """Return the question "Q1x" with this reasoning before the answer "A1x", and before a tool call."""
        answer = Turn("assistant", [Piece("A1x")], reasoning=Piece(reasoning))
        call = Turn("assistant", [], [Call("name", {"key": "V1x"}, "call00000")], reasoning=Piece(reasoning))
        return self.trial([*trial_chat("Q1x"), answer]), self.trial([*trial_chat("Q1x"), call])

    def _choose_reasoning_key(self) -> bool:
        # A template that only prints the parts that it does not know escapes the newline.
        for self._reasoning_key in (*REASONING_KEYS, _AS_PART):
            if any("x\ny" in text for text in self.reasoning_trials("x\ny")):
                return True
        self._reasoning_key = None
        return False

    def _choose_content_form(self, prefer_parts: bool) -> None:
        # Given the wrong form, a template raises, writes nothing, or prints a list with its newlines escaped.
        for self._takes_parts in (prefer_parts, not prefer_parts):
            if self.trial(trial_chat("x\ny", "x\ny")).count("x\ny") == 2:
                return
        self._takes_parts = prefer_parts

    def _user_endings(self) -> list[str]:
        at_end = _between(self.trial(trial_chat("Q1x")), "Q1x")
        if "assistant" in at_end.lower():  # The template opens the answer without being asked to.
            return [ending for ending in self.endings["assistant"] if at_end.startswith(ending)]
        return self._endings(_between(self.example, "Q1x", "A1x"), at_end) if at_end else []

    def _endings(self, before_next: str, at_end: str) -> list[str]:
        """Find the texts that end a turn, given what follows it before another turn and at the chat's end."""
        for ending in (at_end, at_end.removesuffix(self._tokenizer.eos_token or "").strip()):
            if ending and before_next.startswith(ending):
                return [ending]
        # The last turn ends in its own way, or not at all: some models stop by opening the next turn.
        return [token[0] for text in (before_next, at_end) if (token := self.added_token.match(text))]

    def _detect_tool_support(self) -> None:
        call = Call("name", {"key": "V1x"}, "call00000")
        asked = [*trial_chat("Q1x"), Turn("assistant", [], [call])]
        rest = [Turn("tool", [Piece("R1x")], answers=call), Turn("assistant", [Piece("A1x")])]
        self.writes_calls = self._choose_call_form(asked + rest)
        if self.writes_calls:
            before_reply = _between(self.trial(asked + rest), "V1x", "R1x")
            self.endings["call"] = self._call_endings(before_reply, _between(self.trial(asked), "V1x"))
        self.writes_replies = self.writes_calls or "R1x" in self.trial(trial_chat("Q1x", "A0x") + rest)
        parameters = {"type": "object", "properties": {"key": {"type": "string", "description": "A key"}}}
        function = {"name": "T1x", "description": "A tool", "parameters": parameters}
        tools = [{"type": "function", "function": function}]
        self.writes_tools = "T1x" in self.trial(trial_chat("Q1x", "A1x"), tools)

    def _choose_call_form(self, turns: Sequence[Turn]) -> bool:
        for self._arguments_as_text in (False, True):
            rests = {}
            for self._no_content in ("", None):
                if "V1x" in (text := self.trial(turns)) and "R1x" in text:
                    rests[self._no_content] = _between(text, "V1x")
            if rests:
                # Some templates write an empty text out as a message, and some need it to end the turn.
                needs_text = "" in rests and rests[""] != rests.get(None)
                self._no_content = "" if needs_text else None
                return True
        return False

    def _call_endings(self, before_reply: str, at_end: str) -> list[str]:
        usual = self.endings["assistant"]
        if any(ending in before_reply for ending in usual):
            return usual
        opens_next_turn = not _between(self.example, "A2x")
        if opens_next_turn or not before_reply.startswith(at_end):
            shared = at_end if before_reply.startswith(at_end) else ""
            return usual + self.added_token.findall(before_reply.removeprefix(shared))[:1]
        return usual + self.added_token.findall(at_end)[-1:]


def _parts(texts: Sequence[str | None]) -> list[dict[str, str]]:
    parts = []
    for is_image, run in groupby(texts, lambda text: text is None):
        if is_image:
            parts += [{"type": "image"} for _ in run]
        else:
            parts.append({"type": "text", "text": "".join(map(str, run))})
    return parts


def trial_chat(*texts: str) -> list[Turn]:
    return [Turn(("user", "assistant")[index % 2], [Piece(text)]) for index, text in enumerate(texts)]


def _between(text: str, first: str, second: str | None = None) -> str:
    rest = text.partition(first)[2]
    return (rest if second is None else rest.partition(second)[0]).strip()

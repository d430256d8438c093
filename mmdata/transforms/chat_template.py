"""A conversation rendered by the model's own chat template, and where each piece of it landed.

Few templates mark the assistant's text, and comparing rendered prefixes fails wherever the last turn renders
differently. So the whole chat is rendered again with one text swapped for a probe character: what differs
between the two is that text.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from jinja2 import TemplateError

from mmdata.errors import DataError
from mmdata.messages.message import Message

Span = tuple[int, int]
# For each mark: the texts that replace it in turn, and the list that collects where they land.
_Expansions = dict[str, tuple[Iterator[str], list[Span]]]

_PRIVATE_USE_CHARACTERS = range(0xF0000, 0xFFFFE)


@dataclass
class RenderedChat:
    """The text that the tokenizer gets, with spans of its characters."""

    text: str
    trained: list[Span]  # Texts of unmasked messages.
    turn_ends: list[int]  # Where the text of each unmasked, finished turn stops.
    images: list[Span]
    meshes: list[Span]
    literals: list[Span]  # Users' text that spells a special token.


class ChatTemplate:
    """Renders messages with the template of a tokenizer, or of a processor that has an `image_token`."""

    def __init__(self, owner: Any, special_tokens: Collection[str]) -> None:
        self._owner = owner
        self._image_token: str | None = getattr(owner, "image_token", None)
        self._special = re.compile(_any_of(special_tokens))

    def render(
        self, messages: Sequence[Message], *, image_texts: Sequence[str], mesh_text: str, as_prompt: bool
    ) -> RenderedChat:
        """Render with `image_texts` in place of the images, and `mesh_text` in place of each mesh."""
        # Meshes and special tokens in users' text pass through the template as one unused character each:
        # templates drop parts that they do not know, and some act on tokens in the text.
        unused = _unused_characters("".join(message.text_content for message in messages))
        probe, mesh_mark = next(unused), next(unused)
        marks: dict[str, str] = defaultdict(unused.__next__)

        def escape(text: str) -> str:
            return self._special.sub(lambda match: marks[match[0]], text)

        turns = [_pieces(message, mesh_mark, escape) for message in messages]
        roles = ["tool" if message.role == "ipython" else message.role for message in messages]
        text = self._apply(roles, turns, as_prompt)
        self._check_nothing_lost(text, messages, turns, mesh_mark)

        trained, turn_ends = [], []
        for index, message in enumerate(messages):
            if message.masked or as_prompt:
                continue
            for position in (at for at, piece in enumerate(turns[index]) if piece is not None):
                probed = [list(pieces) for pieces in turns]
                probed[index][position] = probe
                trained.append(_differing_span(text, self._apply(roles, probed, as_prompt), probe, index))
            if message.eot and any(piece is not None for piece in turns[index]):
                turn_ends.append(trained[-1][1])

        chat = RenderedChat(text, trained, turn_ends, images=[], meshes=[], literals=[])
        expansions: _Expansions = {mark: (repeat(token), chat.literals) for token, mark in marks.items()}
        expansions[mesh_mark] = (repeat(mesh_text), chat.meshes)
        if self._image_token:
            expansions[self._image_token] = (iter(image_texts), chat.images)
        _expand(chat, expansions)
        return chat

    def _apply(self, roles: Sequence[str], turns: Sequence[Sequence[str | None]], as_prompt: bool) -> str:
        chat = [{"role": role, "content": self._content(p)} for role, p in zip(roles, turns, strict=True)]
        try:
            text: str = self._owner.apply_chat_template(chat, tokenize=False, add_generation_prompt=as_prompt)
        except TemplateError as error:
            raise DataError(f"the model's chat template refuses the conversation: {error}") from error
        return text

    def _content(self, pieces: Sequence[str | None]) -> str | list[dict[str, str]]:
        if self._image_token is None:
            return "".join(piece or "" for piece in pieces)
        return [{"type": "image"} if piece is None else {"type": "text", "text": piece} for piece in pieces]

    def _check_nothing_lost(
        self, text: str, messages: Sequence[Message], turns: Sequence[Sequence[str | None]], mesh_mark: str
    ) -> None:
        pieces = [piece for turn in turns for piece in turn]
        if self._image_token and text.count(self._image_token) != pieces.count(None):
            raise DataError("the model's chat template drops or repeats an image")
        if text.count(mesh_mark) != sum(piece.count(mesh_mark) for piece in pieces if piece):
            raise DataError("the model's chat template drops or repeats a mesh")
        for index, (message, turn) in enumerate(zip(messages, turns, strict=True)):
            # A template may rewrite the assistant's text on purpose, to remove earlier reasoning.
            if message.role in ("system", "user") and any(p and p.strip() not in text for p in turn):
                raise DataError(f"the model's chat template drops message {index} ({message.role})")


def _any_of(texts: Collection[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


def _unused_characters(text: str) -> Iterator[str]:
    return (character for character in map(chr, _PRIVATE_USE_CHARACTERS) if character not in text)


def _pieces(message: Message, mesh_mark: str, escape: Callable[[str], str]) -> list[str | None]:
    """The message as None for each image, and one string for each run of text and meshes."""
    pieces: list[str | None] = []
    for part in message.content:
        piece = {"image": None, "mesh": mesh_mark, "text": part["content"]}[part["type"]]
        if piece is not None and pieces and pieces[-1] is not None:
            pieces[-1] += piece
        else:
            pieces.append(piece)
    return [piece and escape(piece) for piece in pieces] or [""]


def _differing_span(text: str, probed: str, probe: str, index: int) -> Span:
    if probed.count(probe) != 1:
        raise DataError(f"the model's chat template drops or repeats message {index}")
    before, after = probed.split(probe)
    start = _n_shared(before, text)
    return start, len(text) - _n_shared(after[::-1], text[start:][::-1])


def _n_shared(part: str, text: str) -> int:
    """How many characters both start with."""
    if text.startswith(part):
        return len(part)
    return next((at for at, (a, b) in enumerate(zip(part, text, strict=False)) if a != b), len(text))


def _expand(chat: RenderedChat, expansions: _Expansions) -> None:
    """Replace each mark by its next text, note where that is, and move the trained spans along."""
    growths: list[tuple[int, int]] = []

    def moved(position: int) -> int:
        return position + sum(growth for end, growth in growths if end <= position)

    def replace(match: re.Match[str]) -> str:
        texts, spans = expansions[match[0]]
        text, start = next(texts), moved(match.start())
        spans.append((start, start + len(text)))
        growths.append((match.end(), len(text) - len(match[0])))
        return text

    chat.text = re.sub(_any_of(expansions), replace, chat.text)
    chat.trained = [(moved(start), moved(stop)) for start, stop in chat.trained]
    chat.turn_ends = [moved(position) for position in chat.turn_ends]

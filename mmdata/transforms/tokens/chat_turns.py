"""Messages as the turns that a chat template takes."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import count, groupby
from typing import Any

from mmdata.errors import DataError
from mmdata.messages.message import Message
from mmdata.messages.reasoning import REASONING_TAGS
from mmdata.transforms.tokens.chat_format import Call, ChatFormat, Piece, Turn, any_of

CALL_ID = re.compile(r"call\d{5}")
_REASONING_TAG = re.compile(any_of(REASONING_TAGS))


class Marks:
    """Placeholder words that are not in `text`, to pass through a template in place of other things.

    Templates drop parts that they do not know, such as meshes, and some act on tokens in the text. The words
    are ASCII, which no template escapes.

    Attributes:
        literals: The mark of each control token that users' text spells out.
    """

    def __init__(self, text: str, control_token: re.Pattern[str]) -> None:
        self._stem = next(stem for number in count() if (stem := f"Qmark{number}x") not in text)
        self._count = 0
        self._control_token = control_token
        self.pattern = re.compile(rf"{self._stem}\d+z")
        self.mesh = self.new()
        self.literals: dict[str, str] = defaultdict(self.new)

    def new(self) -> str:
        self._count += 1
        return f"{self._stem}{self._count}z"

    def escape(self, value: Any, keep: Sequence[str] = ()) -> Any:
        """Replace the control tokens in a text or other JSON value by marks, except those in `keep`."""
        if isinstance(value, str):
            return self._control_token.sub(lambda m: m[0] if m[0] in keep else self.literals[m[0]], value)
        if isinstance(value, Mapping):
            return {self.escape(key): self.escape(item) for key, item in value.items()}
        return [self.escape(item) for item in value] if isinstance(value, list | tuple) else value

    def escape_reasoning(self, text: str) -> str:
        """Also replace the reasoning tags, which would end it early even where they are not special."""
        return _REASONING_TAG.sub(lambda tag: self.literals[tag[0]], self.escape(text))


def to_turns(messages: Sequence[Message], form: ChatFormat, marks: Marks) -> list[Turn]:
    """Convert messages to turns. Tool calls and replies are plain text where the template lacks them."""
    turns: list[Turn] = []
    unanswered: list[Call] = []
    ids = (f"call{number:05}" for number in count())  # Mistral's templates insist on nine characters.
    for index, message in enumerate(messages):
        turn = Turn(message.role, _pieces(message, index, marks), eot=message.eot or message.ipython)
        if message.reasoning and message.reasoning.strip():
            turn.reasoning = Piece(marks.escape_reasoning(message.reasoning), index, not message.masked)
        if message.ipython and form.writes_calls and (calls := _parse_calls(message.text_content)):
            turn.pieces = []
            for name, arguments in marks.escape(calls):
                turn.calls.append(Call(name, arguments, next(ids), index, not message.masked))
        if message.role == "ipython":
            turn.role = "tool" if form.writes_replies else "user"
            turn.answers = unanswered.pop(0) if unanswered else None
        if index and _continues_turn(messages[index - 1], message, form):
            _extend_turn(turns[-1], turn)
        else:
            turns.append(turn)
        if message.role != "ipython":
            unanswered = list(turns[-1].calls)
    return turns


def describe_tools(turn: Turn, tools: Sequence[Any]) -> None:
    """Put the schemas at the start of a turn, for a template that has no place for them."""
    listed = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in tools)
    turn.pieces.insert(0, Piece(f"You can call these tools:\n{listed}\n\n"))


def checked_tools(tools: object) -> list[Any]:
    if tools is None:
        return []
    if not isinstance(tools, list | tuple) or not all(isinstance(tool, Mapping) for tool in tools):
        raise DataError(f"'tools' must be a list of JSON schemas, not {tools!r:.80}")
    return list(tools)


def _pieces(message: Message, index: int, marks: Marks) -> list[Piece]:
    """Split a message into one piece for each image, and one for each run of text and meshes."""
    # An answer may have its reasoning written into it, so there the tags keep their meaning.
    keep = REASONING_TAGS if message.role == "assistant" else ()
    if len(message.content) == 1 and (only := message.content[0])["type"] == "text":
        return [Piece(marks.escape(only["content"], keep), index, not message.masked)]
    texts: list[str | None] = []
    for is_image, run in groupby(message.content, lambda part: part["type"] == "image"):
        if is_image:
            texts += [None for _ in run]
        else:
            text = "".join(part["content"] if part["type"] == "text" else marks.mesh for part in run)
            texts.append(marks.escape(text, keep))
    return [Piece(text, index, not message.masked and text is not None) for text in texts or [""]]


def _parse_calls(text: str) -> list[tuple[str, Any]]:
    """Return each tool call's name and arguments, or nothing if the text is something else, such as code."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return []
    calls = value if isinstance(value, list) else [value]
    for call in calls:
        if not isinstance(call, dict) or call.keys() != {"name", "arguments"}:
            return []
        if not isinstance(call["name"], str) or not isinstance(call["arguments"], dict):
            return []
    return [(call["name"], call["arguments"]) for call in calls]


def _continues_turn(previous: Message, message: Message, form: ChatFormat) -> bool:
    if message.ipython:
        return previous.role == "assistant" and not previous.eot
    # Replies that are written as the user's must not make two user turns in a row.
    roles = {previous.role, message.role}
    return not form.writes_replies and "ipython" in roles and roles <= {"ipython", "user"}


def _extend_turn(turn: Turn, more: Turn) -> None:
    turn.pieces = [piece for piece in turn.pieces if piece.text != ""]
    if turn.pieces and more.pieces and more.pieces[0].text is not None:
        more.pieces[0].text = f"\n{more.pieces[0].text}"
    turn.pieces += more.pieces
    turn.calls += more.calls
    if turn.reasoning and more.reasoning:
        if turn.reasoning.trained != more.reasoning.trained:
            raise DataError(f"message {more.reasoning.message} is in a turn with partly masked reasoning")
        turn.reasoning.text = f"{turn.reasoning.text}\n{more.reasoning.text}"
    turn.reasoning = turn.reasoning or more.reasoning
    turn.eot = more.eot

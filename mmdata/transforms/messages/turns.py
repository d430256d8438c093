"""The turns of a conversation, as ShareGPT, LLaVA, LLaMA-Factory, OpenAI and TRL write them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mmdata.errors import Code, DataError, suggest
from mmdata.io.rows.row import is_null, text_of
from mmdata.messages.message import MessagePart, Role
from mmdata.transforms.messages.reasoning import reasoning_of, split_written_call
from mmdata.transforms.messages.tool_calls import as_json, calls_as_text, calls_of, replies_in_call_order

# Gives the images or meshes that a typed part names.
Decode = Callable[[str, object], list[Any]]

_TOOL_CALL_SPEAKERS = ("function_call", "tool_call")
_SPEAKERS: dict[Role, tuple[str, ...]] = {
    "system": ("system", "developer"),
    "user": ("user", "human"),
    "assistant": ("assistant", "gpt", "model", *_TOOL_CALL_SPEAKERS),
    "ipython": ("ipython", "tool", "observation", "function", "function_response", "tool_response"),
}
ROLE_OF_SPEAKER = {speaker: role for role, speakers in _SPEAKERS.items() for speaker in speakers}
_PLAIN_SPEAKERS = ROLE_OF_SPEAKER.keys() - _TOOL_CALL_SPEAKERS
_KIND_OF_TYPE = {
    **dict.fromkeys(("text", "input_text", "output_text"), "text"),
    **dict.fromkeys(("image", "image_url", "input_image"), "image"),
    **dict.fromkeys(("mesh", "mesh_url", "point"), "mesh"),
}


@dataclass(slots=True)
class Turn:
    """A message before its media are placed. A part whose content is None is a placeholder for one."""

    role: Role
    parts: list[MessagePart]
    masked: bool = False
    ipython: bool = False
    eot: bool = True
    reasoning: str | None = None


def text_turn(role: Role, text: str) -> Turn:
    return Turn(role, [{"type": "text", "content": text}])


def read_turns(items: Sequence[Any], decode: Decode) -> list[Turn]:
    if plain := _plain_turns(items):
        return plain
    turns: list[Turn] = []
    for index, item in replies_in_call_order(items):
        try:
            turns += _read_turn(item, decode)
        except DataError as error:
            error.reason = f"turn {index}: {error.reason}"
            raise
    return turns


def is_blank_answer(item: object) -> bool:
    """Whether the turn is the assistant's and has no content, as where an answer is yet to be filled in."""
    if not isinstance(item, dict) or _first_value(item, "content", "value") is not None:
        return False
    return ROLE_OF_SPEAKER.get(str(_first_value(item, "role", "from")).strip().lower()) == "assistant"


def _plain_turns(items: Sequence[Any]) -> list[Turn] | None:
    """Read turns that each hold only a speaker and a text, or return None. A fast path for most rows."""
    turns = []
    for item in items:
        if type(item) is not dict or len(item) != 2:
            return None
        speaker, text = (
            (item["role"], item.get("content")) if "role" in item else (item.get("from"), item.get("value"))
        )
        if type(text) is not str or type(speaker) is not str or speaker not in _PLAIN_SPEAKERS:
            return None
        turns.append(text_turn(ROLE_OF_SPEAKER[speaker], text))
    return turns


def _read_turn(item: object, decode: Decode) -> list[Turn]:
    if not isinstance(item, dict):
        raise DataError(
            f"expected a dict of 'role' and 'content', or of 'from' and 'value', not {item!r:.80}"
        )
    speaker = _speaker(item)
    role, content = ROLE_OF_SPEAKER[speaker], _first_value(item, "content", "value")
    if speaker in _TOOL_CALL_SPEAKERS and content is not None:
        written_reasoning, content, calls = split_written_call(content)
    else:
        written_reasoning, calls = "", None if speaker in _TOOL_CALL_SPEAKERS else calls_of(item)
    reasoning = reasoning_of(item, role == "assistant", written_reasoning)
    # SlimOrca gives every question the weight 0, which must not undo train_on_input.
    masked = item.get("weight") == 0 and role == "assistant"
    if calls is None:
        if role == "ipython" and _is_json_reply(content):
            content = as_json(content, "the tool's reply")
        parts = [*_media_parts("image", item.get("images"), decode), *_read_parts(content, decode)]
        ipython, eot = bool(item.get("ipython")), item.get("eot") is not False
        return [Turn(role, parts, masked, ipython, eot, reasoning)]
    if role != "assistant":
        raise DataError(f"only the assistant can call a tool, and this is from {speaker!r}")
    call = Turn("assistant", [{"type": "text", "content": calls_as_text(calls)}], masked, ipython=True)
    prose = [] if content is None else _read_parts(content, decode)
    has_prose = any(part["type"] != "text" or part["content"] for part in prose)
    turns = [Turn("assistant", prose, masked), call] if has_prose else [call]
    turns[0].reasoning = reasoning
    return turns


def _speaker(item: dict[str, Any]) -> str:
    given = _first_value(item, "role", "from")
    if given is None:
        raise DataError(f"there is no 'role' or 'from'. {suggest('role', item)}", code=Code.UNKNOWN_ROLE)
    speaker = str(given).strip().lower()
    if speaker not in ROLE_OF_SPEAKER:
        raise DataError(f"unknown role {given!r}. {suggest(given, ROLE_OF_SPEAKER)}", code=Code.UNKNOWN_ROLE)
    return speaker


def _is_json_reply(content: object) -> bool:
    """Whether a tool's reply is a JSON list or object of its own, rather than typed parts."""
    if not isinstance(content, list | tuple | dict):
        return False
    items = [content] if isinstance(content, dict) else content
    return not any(isinstance(item, dict) and str(item.get("type")) in _KIND_OF_TYPE for item in items)


def _read_parts(content: object, decode: Decode) -> list[MessagePart]:
    if content is None:
        raise DataError("its 'content' or 'value' is missing or null")
    if isinstance(content, list | tuple):
        if not all(isinstance(item, str | dict) for item in content):
            raise DataError(f"a list must hold texts or typed parts, unlike {content!r:.80}")
        return [part for item in content for part in _read_part(item, decode)]
    return _read_part(content, decode)


def _read_part(item: object, decode: Decode) -> list[MessagePart]:
    if not isinstance(item, dict):
        return [{"type": "text", "content": text_of(item)}]
    name = str(item.get("type"))
    if name not in _KIND_OF_TYPE:
        raise DataError(f"unknown part type {item.get('type')!r}. {suggest(name, _KIND_OF_TYPE)}")
    kind = _KIND_OF_TYPE[name]
    if kind == "text":
        return [{"type": "text", "content": text_of(_first_value(item, "text", "content"))}]
    source = _first_value(item, name, kind, f"{kind}_url", "url", "path", "base64", "content")
    if isinstance(source, Mapping) and source.get("url") is not None:
        source = source["url"]
    elif source is not None and source is item.get("base64") and not str(source).startswith("data:"):
        source = f"data:;base64,{source}"
    return _media_parts(kind, source, decode) or [{"type": kind, "content": None, "index": item.get("index")}]


def _media_parts(kind: str, source: object, decode: Decode) -> list[MessagePart]:
    return [] if source is None else [{"type": kind, "content": medium} for medium in decode(kind, source)]


def _first_value(item: dict[str, Any], *keys: str) -> Any:
    """Return the first non-null value of these keys. Arrow pads a column's dicts with null keys."""
    for key in keys:
        if not is_null(value := item.get(key)):
            return value
    return None

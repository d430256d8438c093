"""A turn's reasoning, under a key of its own or written before a tool call."""

import json
import re
import warnings
from collections.abc import Mapping
from typing import Any

from mmdata.io.rows.row import is_null
from mmdata.messages.reasoning import REASONING_KEYS, REASONING_TAGS, split_reasoning

_CALL_START = re.compile(r"""<tool_call>|(?:\[\s*)?\{\s*["']""")
_TAGGED_CALL = re.compile(r"<tool_call>(.*?)</tool_call>\s*(?=<tool_call>|\Z)", re.DOTALL)


def reasoning_of(turn: Mapping[str, Any], is_assistant: bool, written: str = "") -> str | None:
    """Return a turn's reasoning, and warn of any that is not read. `written` is what its text held."""
    reasoning = written
    for key in REASONING_KEYS:
        value = turn.get(key)
        if (
            is_null(value)
            or not value
            or (isinstance(value, str) and value.strip() in ("", reasoning.strip()))
        ):
            continue
        if is_assistant and isinstance(value, str) and not reasoning:
            reasoning = value
        else:
            rule = "reasoning is one text, in a turn of the assistant"
            warnings.warn(f"a turn's {key!r} is not read: {rule}", stacklevel=1)
    return reasoning or None


def split_written_call(value: object) -> tuple[str, str, object]:
    """Split the value of a turn that is a tool call into its reasoning, its prose and the calls."""
    if not isinstance(value, str):
        return "", "", value
    reasoning, rest = split_reasoning(value) if _starts_with_reasoning(value) else ("", value)
    if (start := _call_start(rest)) is None:
        return "", "", value
    prose, calls = rest[:start].strip(), rest[start:]
    if _TAGGED_CALL.sub("", calls):
        return reasoning, prose, calls
    return reasoning, prose, f"[{','.join(_TAGGED_CALL.findall(calls))}]"


def _starts_with_reasoning(text: str) -> bool:
    opening, closing = REASONING_TAGS
    head, found, _ = text.lstrip().partition(closing)
    # A prompt may hold the opening tag, but prose or a call may also hold the closing one.
    return bool(found) and (head.startswith(opening) or (opening not in head and _call_start(head) is None))


def _call_start(text: str) -> int | None:
    """Find the first call, passing over JSON that names no function. Broken JSON counts, to be refused."""
    position = 0
    while found := _CALL_START.search(text, position):
        try:
            value, position = json.JSONDecoder().raw_decode(text, found.start())
        except ValueError:
            return found.start()
        if not isinstance(value, dict) or value.keys() & {"name", "function"}:
            return found.start()
    return None

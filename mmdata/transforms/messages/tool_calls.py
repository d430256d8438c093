"""Tool calls and tool schemas, brought into one form."""

import json
from collections.abc import Sequence
from typing import Any

from mmdata.errors import DataError
from mmdata.io.rows.row import without_padding
from mmdata.transforms.messages.columns import list_in, parsed


def calls_of(turn: dict[str, Any]) -> Any:
    """Return an OpenAI turn's calls, or None. Tables often hold them as JSON, to give a column one type."""
    calls = turn.get("tool_calls") or turn.get("function_call") or None
    return parsed(calls, "the tool call") or None


def calls_as_text(calls: object) -> str:
    """Write a call as the JSON of `{"name": ..., "arguments": {...}}`, and several as a list of those."""
    given = parsed(calls, "the tool call")
    plain = [_name_and_arguments(call) for call in (given if isinstance(given, list) and given else [given])]
    return as_json(plain[0] if len(plain) == 1 else plain, "the tool call")


def as_json(value: object, what: str) -> str:
    try:
        return json.dumps(without_padding(value), ensure_ascii=False)
    except TypeError as error:
        raise DataError(f"cannot write {what} as JSON: {error}") from None


def _name_and_arguments(call: Any) -> dict[str, Any]:
    function = call.get("function") or call if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise DataError(f"a tool call must be a dict of 'name' and 'arguments', not {call!r:.80}")
    given = function.get("arguments") or function.get("parameters") or {}
    arguments = parsed(given, "the tool call's arguments")
    if not isinstance(arguments, dict):
        raise DataError(f"a tool call's arguments must be a dict, not {arguments!r:.80}")
    return {"name": function["name"], "arguments": arguments}


def read_tools(cell: object) -> list[dict[str, Any]]:
    if isinstance(cell, str) and not cell.strip():
        return []
    tools = [without_padding(parsed(tool, "a tool")) for tool in list_in(cell, "the tools")]
    for tool in tools:
        if not isinstance(tool, dict):
            raise DataError(f"a tool must be a dict that describes it, not {tool!r:.80}")
    return tools


def replies_in_call_order(turns: Sequence[Any]) -> list[tuple[int, Any]]:
    """Enumerate the turns, with tool replies in the order of their calls, since messages keep no ids."""
    numbered = list(enumerate(turns))
    for index, turn in enumerate(turns):
        calls = calls_of(turn) if isinstance(turn, dict) else None
        if not isinstance(calls, list) or len(calls) < 2:
            continue
        ids = [_call_id(call, "id") for call in calls]
        following = slice(index + 1, index + 1 + len(calls))
        if None not in ids and all(
            _call_id(reply, "tool_call_id") in ids for _, reply in numbered[following]
        ):
            numbered[following] = sorted(numbered[following], key=lambda n: ids.index(n[1]["tool_call_id"]))
    return numbered


def _call_id(item: object, key: str) -> object:
    return item.get(key) if isinstance(item, dict) else None

"""Turning the prompts that a `Run` accepts into conversations."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmdata.errors import DataError, suggest
from mmdata.io.media import images_in_cell, meshes_in_cell
from mmdata.messages.message import Message
from mmdata.transforms.messages.conversations import OpenAIToMessages
from mmdata.transforms.messages.input_output import exchange

Prompt = str | Mapping[str, Any] | Sequence[Message] | Sequence[Mapping[str, Any]]
_QUESTION_KEYS = ("question", "image", "mesh")
_CHAT_KEYS = ("messages", "tools", "image", "images", "mesh", "meshes")


def to_chat(prompt: Prompt) -> dict[str, Any]:
    if isinstance(prompt, str):
        prompt = {"question": prompt}
    if not isinstance(prompt, Mapping):
        prompt = {"messages": prompt}
    if "role" in prompt:
        raise DataError("this is one message, and generate takes a list of conversations: pass [messages]")
    if "messages" not in prompt:
        return {"messages": [_question(prompt)]}
    _check_keys(prompt, _CHAT_KEYS)
    turns = prompt["messages"]
    if not isinstance(turns, Sequence) or not turns:
        raise DataError(f"a prompt is a text, a dict or a list of messages, not {turns!r:.80}")
    if all(isinstance(turn, Message) for turn in turns):
        for key in prompt.keys() - {"messages", "tools"}:
            raise DataError(f"a list of Message holds its own media, so the prompt cannot have {key!r}")
        chat = {**prompt, "messages": list(turns)}
    else:
        chat = OpenAIToMessages()(prompt)
    if (role := chat["messages"][-1].role) not in ("user", "ipython"):
        raise DataError(f"a prompt's last message must be the user's or a tool's, not the {role}'s")
    return chat


def _question(prompt: Mapping[str, Any]) -> Message:
    _check_keys(prompt, _QUESTION_KEYS)
    folders = [Path.cwd()]
    media: dict[str, list[Any]] = {
        "image": images_in_cell(prompt.get("image"), folders),
        "mesh": meshes_in_cell(prompt.get("mesh"), folders),
    }
    question = prompt.get("question")
    if not isinstance(question, str) or not (question.strip() or any(media.values())):
        raise DataError(f"a prompt needs a text as its question, not {question!r:.80}")
    return exchange(media, question, "")[0]


def _check_keys(prompt: Mapping[str, Any], known: tuple[str, ...]) -> None:
    for key in prompt.keys() - known:
        raise DataError(f"a prompt has the unknown key {key!r}. {suggest(key, known)}")

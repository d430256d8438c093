"""One turn of a conversation."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self, get_args, overload

from PIL.Image import Image

from mmdata.errors import Code, DataError, located, suggest
from mmdata.mesh.any_mesh import count_points
from mmdata.mesh.domain import AnyMesh
from mmdata.reprs import counted, listed, quoted

Role = Literal["system", "user", "assistant", "ipython"]
Role.__doc__ = "Who speaks in a message: the system, the user, the assistant, or a tool (ipython)."
MessagePart = dict[str, Any]

_ROLES = get_args(Role)
_PART_TYPES = ("text", "image", "mesh")


class Message:
    """One turn of a conversation.

    Args:
        role: "system", "user", "assistant", or "ipython" for a tool's reply.
        content: A string, or a list of `{"type": "text" | "image" | "mesh", "content": ...}`.
        masked: True keeps the turn out of the loss.
        ipython: True if the turn is a tool call: the JSON of `{"name": ..., "arguments": {...}}`, or of a
            list of those.
        eot: False if the same speaker goes on, so that ending the turn here is not learned.
        reasoning: What the assistant thinks before this answer or tool call. It is no part of the content.
    """

    def __init__(
        self,
        role: Role,
        content: str | Sequence[MessagePart],
        masked: bool = False,
        ipython: bool = False,
        eot: bool = True,
        *,
        reasoning: str | None = None,
    ) -> None:
        if role not in _ROLES:
            raise DataError(f"unknown role {role!r}. {suggest(role, _ROLES)}", code=Code.UNKNOWN_ROLE)
        self.role = role
        self.content = _as_parts(content)
        self.masked = masked
        self.ipython = ipython
        self.eot = eot
        self.reasoning = reasoning
        if ipython and (role != "assistant" or self.contains_media):
            raise DataError("a tool call (ipython=True) must be an assistant message without media")
        if reasoning is not None and (role != "assistant" or not isinstance(reasoning, str)):
            raise DataError("reasoning must be a string, in an assistant message")

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A message that the first release pickled has no reasoning.
        vars(self).update({"reasoning": None} | state)

    @classmethod
    def from_dict(cls, d: Mapping[str, Any]) -> Self:
        """Make a message from a dict of its arguments. Other keys are ignored."""
        for key in ("role", "content"):
            if key not in d:
                raise DataError(f"the message has no {key!r}. {suggest(key, d)}")
        options = {key: d[key] for key in ("masked", "ipython", "eot", "reasoning") if d.get(key) is not None}
        return cls(d["role"], d["content"], **options)

    @overload
    def get_media(self, kind: Literal["image"] = "image") -> list[Image]: ...
    @overload
    def get_media(self, kind: Literal["mesh"]) -> list[AnyMesh]: ...
    def get_media(self, kind: str = "image") -> list[Any]:
        """Return the message's images, or with "mesh" its meshes, in order."""
        if kind not in ("image", "mesh"):
            raise ValueError(f"kind must be 'image' or 'mesh', not {kind!r}")
        return [part["content"] for part in self.content if part["type"] == kind]

    @property
    def contains_media(self) -> bool:
        """Whether any part is an image or a mesh."""
        return any(part["type"] != "text" for part in self.content)

    @property
    def text_content(self) -> str:
        """The text parts, joined with nothing between them."""
        return "".join(part["content"] for part in self.content if part["type"] == "text")

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if isinstance(other, Message) else NotImplemented

    def __repr__(self) -> str:
        content = listed(map(_part_repr, self.content))
        flags = ", ipython=True" * bool(self.ipython) + ", eot=False" * (not self.eot)
        flags += f", reasoning={quoted(self.reasoning, 200)}" if self.reasoning else ""
        return f"Message(role={self.role!r}, content=[{content}], masked={self.masked}{flags})"


def _part_repr(part: MessagePart) -> str:
    content = part["content"]
    if isinstance(content, Image):
        return f"<image: {content.width}x{content.height}>"
    if isinstance(content, AnyMesh):
        return f"<mesh: {counted(count_points(content), 'point')}>"
    return quoted(content, 200) if part["type"] == "text" else f"<{part['type']}>"


def _as_parts(content: object) -> list[MessagePart]:
    if isinstance(content, str):
        return [{"type": "text", "content": content}]
    if not isinstance(content, list | tuple):
        raise DataError(f"content must be a string or a list of parts, not {type(content).__name__}")
    for part in content:
        if not isinstance(part, dict) or "type" not in part or "content" not in part:
            raise DataError(f"a part of a message must be a dict with 'type' and 'content', not {part!r:.80}")
        if part["type"] not in _PART_TYPES:
            raise DataError(f"unknown part type {part['type']!r}. {suggest(part['type'], _PART_TYPES)}")
        if part["type"] == "text" and not isinstance(part["content"], str):
            raise DataError(f"a text part must hold a string, not {type(part['content']).__name__}")
        if part["type"] == "mesh" and not isinstance(part["content"], AnyMesh):
            raise DataError(f"a mesh part must hold a Mesh, not {type(part['content']).__name__}")
    return list(content)


@located(code=Code.BAD_TURN_ORDER)
def validate_messages(messages: Sequence[Message]) -> None:
    """Raise DataError unless the turns make a conversation: system first, then questions and replies."""
    if len(messages) < 2:
        raise DataError(f"a conversation needs at least 2 messages, and this has {len(messages)}")
    previous, goes_on = None, False
    for index, message in enumerate(messages):
        if not hasattr(message, "role"):
            raise DataError(
                f"message {index} is a {type(message).__name__}, not a Message", code=Code.BAD_ROW
            )
        if message.role == "system" and index > 0:
            raise DataError(f"message {index} is a system message, which may only come first")
        if message.role == "user" and previous == "user":
            raise DataError(f"messages {index - 1} and {index} are both from the user")
        if message.role == "assistant" and previous not in ("user", "ipython") and not goes_on:
            raise DataError(f"message {index} is from the assistant, but follows no user or tool message")
        previous, goes_on = message.role, message.role == "assistant" and not message.eot


def meshes_of(messages: Sequence[Message]) -> list[AnyMesh]:
    return [part["content"] for message in messages for part in message.content if part["type"] == "mesh"]

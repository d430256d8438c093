"""Rows that hold a whole conversation."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmdata.errors import located
from mmdata.messages.message import Message
from mmdata.transforms.messages.columns import ColumnMap, Columns, Folder, Media, list_in
from mmdata.transforms.messages.placement import Placement
from mmdata.transforms.messages.to_messages import ToMessages
from mmdata.transforms.messages.tool_calls import read_tools
from mmdata.transforms.messages.turns import Turn, read_turns, text_turn

# A system column is read only if the column map names it.
CHAT_COLUMNS = {"tools": ("tools",), "system": ()}


class TurnsToMessages(ToMessages):
    """A transform whose rows hold turns. Its columns include CHAT_COLUMNS."""

    _placement: Placement

    def _turns(self, row: Mapping[str, Any], column: str, cell: object) -> list[Turn]:
        with located(column=column):
            items = list_in(cell, "the turns")
            return read_turns(items, lambda kind, source: self.columns.decode(kind, source, row))

    def _messages(
        self, row: Mapping[str, Any], column: str, turns: list[Turn], media: Media
    ) -> list[Message]:
        if self.columns.reads("system") and (system := self.columns.optional_text(row, "system")):
            turns = [text_turn("system", system), *turns]
        with located(column=column):
            return self._finish(self._placement(turns, media))

    def _tools(self, row: Mapping[str, Any]) -> dict[str, Any]:
        if self.columns.name(row, "tools") is None:
            return {}
        column, cell = self.columns.cell(row, "tools")
        with located(column=column):
            tools = read_tools(cell)
        return {"tools": tools} if tools else {}

    def _conversation(self, row: Mapping[str, Any], key: str) -> dict[str, Any]:
        column, cell = self.columns.cell(row, key)
        messages = self._messages(row, column, self._turns(row, column, cell), self.columns.media(row))
        return {"messages": messages, **self._tools(row)}


class ShareGPTToMessages(TurnsToMessages):
    """Turn a row's "conversations", a list of `{"from": ..., "value": ...}`, into messages.

    Reads LLaVA's and LLaMA-Factory's rows, with their media and tool calls. With `mesh_files`, such as
    `["{id}.ply"]`, the mesh column holds an id. For the other arguments, see `multimodal_chat_dataset`.
    """

    def __init__(
        self,
        train_on_input: bool | None = None,
        column_map: ColumnMap = None,
        new_system_prompt: str | None = None,
        image_dir: Folder = None,
        image_tag: str | None = "<image>",
        masking_strategy: str | None = None,
        *,
        mesh_dir: Folder = None,
        mesh_tag: str | None = None,
        mesh_files: Sequence[str] = (),
    ) -> None:
        columns = Columns(
            ["conversations"],
            column_map,
            image_dir=image_dir,
            mesh_dir=mesh_dir,
            optional=CHAT_COLUMNS,
            mesh_files=mesh_files,
        )
        super().__init__(columns, train_on_input, masking_strategy, new_system_prompt)
        self._placement = Placement(columns, image_tag, mesh_tag)

    def __call__(self, sample: Mapping[str, Any]) -> dict[str, Any]:
        return self._conversation(sample, "conversations")


class OpenAIToMessages(TurnsToMessages):
    """Turn a row's "messages", a list of `{"role": ..., "content": ...}`, into messages.

    Reads OpenAI's and TRL's typed parts and tool calls. For the arguments, see `multimodal_chat_dataset`.
    """

    def __init__(
        self,
        train_on_input: bool | None = None,
        column_map: ColumnMap = None,
        new_system_prompt: str | None = None,
        masking_strategy: str | None = None,
        *,
        image_dir: Folder = None,
        mesh_dir: Folder = None,
        image_tag: str | None = None,
        mesh_tag: str | None = None,
    ) -> None:
        columns = Columns(
            ["messages"], column_map, image_dir=image_dir, mesh_dir=mesh_dir, optional=CHAT_COLUMNS
        )
        super().__init__(columns, train_on_input, masking_strategy, new_system_prompt)
        self._placement = Placement(columns, image_tag, mesh_tag)

    def __call__(self, sample: Mapping[str, Any]) -> dict[str, Any]:
        return self._conversation(sample, "messages")

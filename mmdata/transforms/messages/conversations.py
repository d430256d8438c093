"""Rows that hold a whole conversation."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmdata.errors import located
from mmdata.messages.message import Message
from mmdata.options import also_by_position, passes_options_to
from mmdata.transforms.messages.columns import Media, list_in
from mmdata.transforms.messages.placement import Placement
from mmdata.transforms.messages.to_messages import ToMessages
from mmdata.transforms.messages.tool_calls import read_tools
from mmdata.transforms.messages.turns import Turn, is_blank_answer, read_turns, text_turn

# A system column is read only if the column map names it.
CHAT_COLUMNS = {"tools": ("tools",), "system": ()}


class TurnsToMessages(ToMessages):
    """The base of the transforms whose rows hold turns. Its optional keys must include `CHAT_COLUMNS`.

    Args:
        image_tag: The text that marks each image's place, which a row with images must then have. By default
            it is "<image>", and a row that marks no place has its images before the first question.
        mesh_tag: The same for meshes. By default "<mesh>" or "<point>".
    """

    @passes_options_to(ToMessages)
    def __init__(
        self, *keys: Any, image_tag: str | None = None, mesh_tag: str | None = None, **options: Any
    ) -> None:
        super().__init__(*keys, **options)
        self._placement = Placement(self.columns, image_tag, mesh_tag)

    def _read_turns(self, row: Mapping[str, Any], column: str, cell: object) -> list[Turn]:
        with located(column=column):
            items = list_in(cell, "the turns")
            return read_turns(items, lambda kind, source: self.columns.decode(kind, source, row))

    def _build_messages(
        self, row: Mapping[str, Any], column: str, turns: list[Turn], media: Media
    ) -> list[Message]:
        if self.columns.reads("system") and (system := self.columns.optional_text(row, "system")):
            turns = [text_turn("system", system), *turns]
        with located(column=column):
            return self._apply_options(self._placement(turns, media))

    def _tools_entry(self, row: Mapping[str, Any]) -> dict[str, Any]:
        if self.columns.name(row, "tools") is None:
            return {}
        column, cell = self.columns.cell(row, "tools")
        with located(column=column):
            tools = read_tools(cell)
        return {"tools": tools} if tools else {}

    def as_prompt(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        key = "messages" if self.columns.names("messages") else "conversations"
        column, cell = self.columns.cell(row, key)
        with located(column=column):
            items = list_in(cell, "the turns")
        return (
            self.columns.with_cells(row, {key: items[:-1]}) if items and is_blank_answer(items[-1]) else row
        )

    def _read_conversation(self, row: Mapping[str, Any], key: str) -> dict[str, Any]:
        column, cell = self.columns.cell(row, key)
        turns = self._read_turns(row, column, cell)
        messages = self._build_messages(row, column, turns, self.columns.media(row))
        return {"messages": messages, **self._tools_entry(row)}


class ShareGPTToMessages(TurnsToMessages):
    """Turn a row's "conversations", a list of `{"from": ..., "value": ...}`, into messages.

    Reads LLaVA's and LLaMA-Factory's rows, with their media and tool calls. With `mesh_files`, such as
    `["{id}.ply"]`, the mesh column holds an id. For the other arguments, see `multimodal_chat_dataset`.
    """

    @also_by_position(
        "train_on_input", "column_map", "new_system_prompt", "image_dir", "image_tag", "masking_strategy"
    )
    @passes_options_to(TurnsToMessages)
    def __init__(
        self, *, image_tag: str | None = "<image>", mesh_files: Sequence[str] = (), **options: Any
    ) -> None:
        super().__init__(["conversations"], CHAT_COLUMNS, mesh_files, image_tag=image_tag, **options)

    def __call__(self, sample: Mapping[str, Any]) -> dict[str, Any]:
        return self._read_conversation(sample, "conversations")


class OpenAIToMessages(TurnsToMessages):
    """Turn a row's "messages", a list of `{"role": ..., "content": ...}`, into messages.

    Reads OpenAI's and TRL's typed parts and tool calls. For the arguments, see `multimodal_chat_dataset`.
    """

    @also_by_position("train_on_input", "column_map", "new_system_prompt", "masking_strategy")
    @passes_options_to(TurnsToMessages)
    def __init__(self, **options: Any) -> None:
        super().__init__(["messages"], CHAT_COLUMNS, **options)

    def __call__(self, sample: Mapping[str, Any]) -> dict[str, Any]:
        return self._read_conversation(sample, "messages")

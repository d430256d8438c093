"""Rows of a better and a worse answer."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from mmdata.errors import DataError, located
from mmdata.io.rows.row import text_of
from mmdata.messages.message import Role
from mmdata.transforms.columns import ColumnMap, Columns, Folder, parsed
from mmdata.transforms.conversations import CHAT_COLUMNS, TurnsToMessages
from mmdata.transforms.placement import Placement
from mmdata.transforms.turns import Turn, text_turn

SIDES = ("chosen", "rejected")
_OPTIONAL = {**CHAT_COLUMNS, "prompt": ("prompt", "conversations", "messages", "question")}


class ChosenRejectedToMessages(TurnsToMessages):
    """Turn a row into two conversations, "chosen" and "rejected".

    Each of the two columns holds a whole conversation, or else the answer to the row's prompt, as a text, a
    turn or a list of turns. For the arguments, see `multimodal_chat_dataset`.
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
        columns = Columns(SIDES, column_map, image_dir=image_dir, mesh_dir=mesh_dir, optional=_OPTIONAL)
        super().__init__(columns, train_on_input, masking_strategy, new_system_prompt)
        self._placement = Placement(columns, image_tag, mesh_tag)

    def __call__(self, sample: Mapping[str, Any]) -> dict[str, Any]:
        media = self._columns.media(sample)
        prompt: list[Turn] = []
        pair = {}
        for side in SIDES:
            column, cell = self._columns.cell(sample, side)
            turns = self._text_or_turns(sample, column, cell, "assistant")
            if turns and turns[0].role == "assistant":
                prompt = prompt or self._prompt(sample, column)
                turns = [*prompt, *turns]
            pair[side] = self._messages(sample, column, turns, media)
        return pair | self._tools(sample)

    def _prompt(self, row: Mapping[str, Any], answer_column: str) -> list[Turn]:
        if self._columns.name(row, "prompt") is None:
            reason = "the cell holds only an answer, and the row has no prompt: set column_map['prompt']"
            raise DataError(reason, column=answer_column)
        return self._text_or_turns(row, *self._columns.cell(row, "prompt"), "user")

    def _text_or_turns(self, row: Mapping[str, Any], column: str, cell: object, role: Role) -> list[Turn]:
        if isinstance(cell, list | tuple):
            return self._turns(row, column, cell)
        if items := [cell] if isinstance(cell, dict) else _turns_in_text(cell):
            return self._turns(row, column, items)
        with located(column=column):
            return [text_turn(role, text_of(cell))]


def _turns_in_text(cell: object) -> list[Any] | None:
    """A CSV holds turns as JSON text. Any other text is a prompt or an answer, even if it is JSON."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        with suppress(DataError):
            items: list[Any] = parsed(cell, "the turns")
            keys = [item.keys() if isinstance(item, dict) else set() for item in items]
            if all(each >= {"role", "content"} or each >= {"from", "value"} for each in keys):
                return items
    return None

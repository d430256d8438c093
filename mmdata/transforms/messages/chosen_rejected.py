"""Rows of a better and a worse answer."""

import re
from collections.abc import Mapping
from typing import Any

from mmdata.errors import DataError, located
from mmdata.io.rows.row import text_of
from mmdata.messages.message import Role
from mmdata.transforms.messages.columns import ColumnMap, Columns, Folder, Media, parsed
from mmdata.transforms.messages.conversations import CHAT_COLUMNS, TurnsToMessages
from mmdata.transforms.messages.placement import Placement
from mmdata.transforms.messages.turns import ROLE_OF_SPEAKER, Turn, text_turn

SIDES = ("chosen", "rejected")
_OPTIONAL = {**CHAT_COLUMNS, "prompt": ("prompt", "conversations", "messages", "question")}
# Turns that are written out, as JSON or as Python prints them: a list with roles, or a known speaker.
_WRITTEN_TURNS = re.compile(
    r"""\s*(\[\s*\{.*?["']role["']\s*:|(\[\s*)?\{.*?["'](role|from)["']\s*:\s*["']"""
    rf"""({"|".join(ROLE_OF_SPEAKER)})["'])""",
    re.DOTALL | re.IGNORECASE,
)
_CONTENT_KEY = re.compile(r"""["'](content|value|tool_calls)["']\s*:""")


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
        media = self.columns.media(sample)
        prompt: list[Turn] = []
        pair = {}
        for side in SIDES:
            column, cell = self.columns.cell(sample, side)
            turns = self._text_or_turns(sample, column, cell, "assistant")
            if turns and turns[0].role == "assistant":
                prompt = prompt or self._prompt(sample, column, media)
                turns = [*prompt, *turns]
            else:
                turns = [*self._turns_before(sample, turns), *turns]
            pair[side] = self._messages(sample, column, turns, media)
        return pair | self._tools(sample)

    def _prompt(self, row: Mapping[str, Any], answer_column: str, media: Media) -> list[Turn]:
        if self.columns.name(row, "prompt") is None:
            reason = "the cell holds only an answer, and the row has no prompt: set column_map['prompt']"
            raise DataError(reason, column=answer_column)
        column, cell = self.columns.cell(row, "prompt")
        if isinstance(cell, str) and not cell.strip() and any(media.values()):
            return [text_turn("user", cell)]
        return self._text_or_turns(row, column, cell, "user")

    def _turns_before(self, row: Mapping[str, Any], side: list[Turn]) -> list[Turn]:
        """A prompt mostly repeats the side's question. TRL's may instead end before the questions differ."""
        if self.columns.name(row, "prompt") is None:
            return []
        column, cell = self.columns.cell(row, "prompt")
        items = _turns_in(cell, column)
        turns = self._turns(row, column, items) if items else []
        return turns if turns and turns[-1].role in ("system", "assistant") and turns[0] not in side else []

    def _text_or_turns(self, row: Mapping[str, Any], column: str, cell: object, role: Role) -> list[Turn]:
        if (items := _turns_in(cell, column)) is not None:
            return self._turns(row, column, items)
        with located(column=column):
            if not (text := text_of(cell)).strip():
                raise DataError("the cell is empty")
            return [text_turn(role, text)]


def _turns_in(cell: object, column: str) -> list[Any] | None:
    """A CSV holds turns as JSON text. Any other text is a prompt or an answer, even if it is JSON."""
    if isinstance(cell, str) and _WRITTEN_TURNS.match(cell) and _CONTENT_KEY.search(cell):
        with located(column=column):
            cell = parsed(cell, "the turns")
    if isinstance(cell, dict):
        return [cell]
    return list(cell) if isinstance(cell, list | tuple) else None

"""Rows of a better and a worse answer."""

import re
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from mmdata.errors import Code, DataError, located, suggest
from mmdata.io.rows.row import cell_of, text_of
from mmdata.messages.message import Role
from mmdata.options import also_by_position, passes_options_to
from mmdata.transforms.messages.columns import Media, parsed
from mmdata.transforms.messages.conversations import CHAT_COLUMNS, TurnsToMessages
from mmdata.transforms.messages.to_messages import STAND_IN
from mmdata.transforms.messages.turns import ROLE_OF_SPEAKER, Turn, text_turn

SIDES = ("chosen", "rejected")
_OPTIONAL_COLUMNS = {**CHAT_COLUMNS, "prompt": ("prompt", "conversations", "messages", "question")}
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

    _stand_ins: ClassVar[Mapping[str, Any]] = dict.fromkeys(SIDES, STAND_IN)

    @also_by_position("train_on_input", "column_map", "new_system_prompt", "masking_strategy")
    @passes_options_to(TurnsToMessages)
    def __init__(self, **options: Any) -> None:
        super().__init__(SIDES, _OPTIONAL_COLUMNS, **options)

    def __call__(self, sample: Mapping[str, Any]) -> dict[str, Any]:
        media = self.columns.media(sample)
        prompt: list[Turn] = []
        pair = {}
        for side in SIDES:
            column, cell = self.columns.cell(sample, side)
            turns = self._text_or_turns(sample, column, cell, "assistant")
            if turns and turns[0].role == "assistant":
                prompt = prompt or self._prompt_turns(sample, column, media)
                turns = [*prompt, *turns]
            else:
                turns = [*self._turns_before(sample, turns), *turns]
            pair[side] = self._build_messages(sample, column, turns, media)
        return pair | self._tools_entry(sample)

    def check_prompt_columns(self, columns: Collection[str]) -> None:
        super().check_prompt_columns(columns)
        names = (*self.columns.names("prompt"), *self.columns.names("chosen"))
        if not (self.columns.is_among("prompt", columns) or self.columns.source_columns("chosen", columns)):
            reason = f"no such column: set column_map['prompt']. {suggest(names[0], columns)}"
            raise DataError(reason, column=names[0], code=Code.MISSING_COLUMN)

    def as_prompt(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        if any(cell_of(row, name) is not None for name in self.columns.names("chosen")):
            column, cell = self.columns.cell(row, "chosen")
            turns = self._read_turns(row, column, _turns_in(cell, column) or [])
            if turns and turns[0].role != "assistant":  # A whole conversation, which holds the question.
                return self.columns.with_cells(row, {"rejected": cell})
        return self.columns.with_cells(row, self._stand_ins)

    def _prompt_turns(self, row: Mapping[str, Any], answer_column: str, media: Media) -> list[Turn]:
        if self.columns.name(row, "prompt") is None:
            reason = "the cell holds only an answer, and the row has no prompt: set column_map['prompt']"
            raise DataError(reason, column=answer_column, code=Code.MISSING_COLUMN)
        column, cell = self.columns.cell(row, "prompt")
        if isinstance(cell, str) and not cell.strip() and any(media.values()):
            return [text_turn("user", cell)]
        return self._text_or_turns(row, column, cell, "user")

    def _turns_before(self, row: Mapping[str, Any], side: list[Turn]) -> list[Turn]:
        """Return the prompt's turns if they go before a side that starts with its own question.

        A prompt mostly repeats the side's question. TRL's may instead end before the questions differ.
        """
        if self.columns.name(row, "prompt") is None:
            return []
        column, cell = self.columns.cell(row, "prompt")
        items = _turns_in(cell, column)
        turns = self._read_turns(row, column, items) if items else []
        return turns if turns and turns[-1].role in ("system", "assistant") and turns[0] not in side else []

    def _text_or_turns(self, row: Mapping[str, Any], column: str, cell: object, role: Role) -> list[Turn]:
        if (items := _turns_in(cell, column)) is not None:
            return self._read_turns(row, column, items)
        with located(column=column):
            if not (text := text_of(cell)).strip():
                raise DataError("the cell is empty", code=Code.EMPTY_CELL)
            return [text_turn(role, text)]


def _turns_in(cell: object, column: str) -> list[Any] | None:
    """Return a cell's turns, which a CSV holds as JSON, or None for any other text, even other JSON."""
    if isinstance(cell, str) and _WRITTEN_TURNS.match(cell) and _CONTENT_KEY.search(cell):
        with located(column=column):
            cell = parsed(cell, "the turns")
    if isinstance(cell, dict):
        return [cell]
    return list(cell) if isinstance(cell, list | tuple) else None

"""Rows of public datasets that have a layout of their own."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any

from mmdata.errors import DataError, located
from mmdata.io.rows.row import text_of
from mmdata.transforms.messages.columns import ColumnMap, Columns, Folder, checked_column_map, list_in
from mmdata.transforms.messages.input_output import exchange
from mmdata.transforms.messages.placement import Placement
from mmdata.transforms.messages.to_messages import ToMessages
from mmdata.transforms.messages.turns import Turn, text_turn


class TheCauldronToMessages(ToMessages):
    """Turn "texts", a list of `{"user": ..., "assistant": ...}`, into messages, with "images" first."""

    def __init__(
        self,
        column_map: ColumnMap = None,
        new_system_prompt: str | None = None,
        *,
        train_on_input: bool | None = None,
        masking_strategy: str | None = None,
        image_dir: Folder = None,
        mesh_dir: Folder = None,
    ) -> None:
        columns = Columns(["texts"], column_map, image_dir=image_dir, mesh_dir=mesh_dir)
        super().__init__(columns, train_on_input, masking_strategy, new_system_prompt)
        self._placement = Placement(columns)

    def __call__(self, sample: Mapping[str, Any]) -> dict[str, Any]:
        column, cell = self.columns.cell(sample, "texts")
        media = self.columns.media(sample)
        with located(column=column):
            turns = [turn for pair in list_in(cell, "the texts") for turn in _turns_of_pair(pair)]
            return {"messages": self._finish(self._placement(turns, media))}


def _turns_of_pair(pair: object) -> list[Turn]:
    if not isinstance(pair, dict) or not pair.keys() >= {"user", "assistant"}:
        raise DataError(f"expected a dict of 'user' and 'assistant', not {pair!r:.80}")
    return [text_turn("user", text_of(pair["user"])), text_turn("assistant", text_of(pair["assistant"]))]


class ScienceQAToMessages(ToMessages):
    """Ask a question with its hint and lettered choices. Answer with the solution and the choice."""

    def __init__(
        self,
        *,
        column_map: ColumnMap,
        new_system_prompt: str | None,
        train_on_input: bool | None,
        masking_strategy: str | None,
        image_dir: Folder,
    ) -> None:
        required, optional = ("question", "choices", "answer"), {"hint": ("hint",), "solution": ("solution",)}
        columns = Columns(required, column_map, image_dir=image_dir, mesh_dir=None, optional=optional)
        super().__init__(columns, train_on_input, masking_strategy, new_system_prompt)

    def __call__(self, sample: Mapping[str, Any]) -> dict[str, Any]:
        choices = self._choices(sample)
        hint, solution = (self.columns.optional_text(sample, key) for key in ("hint", "solution"))
        question = [hint and f"Hint: {hint}", self.columns.text(sample, "question"), *choices]
        answer = [solution, f"Answer: {choices[self._answer(sample, len(choices))]}"]
        texts = ("\n".join(filter(None, lines)) for lines in (question, answer))
        return {"messages": self._finish(exchange(self.columns.media(sample), *texts))}

    def _choices(self, row: Mapping[str, Any]) -> list[str]:
        column, cell = self.columns.cell(row, "choices")
        with located(column=column):
            choices = list_in(cell, "the choices")
            if not 0 < len(choices) <= len(ascii_uppercase):
                raise DataError(f"there must be 1 to 26 choices, and there are {len(choices)}")
            return [f"{ascii_uppercase[index]}. {text_of(choice)}" for index, choice in enumerate(choices)]

    def _answer(self, row: Mapping[str, Any], n_choices: int) -> int:
        text = self.columns.text(row, "answer").strip().removesuffix(".0")
        if text not in map(str, range(n_choices)):
            reason = f"the answer must be the index of a choice, 0 to {n_choices - 1}, not {text!r:.80}"
            raise DataError(reason, column=self.columns.name(row, "answer"))
        return int(text)


class Cap3DToMessages(ToMessages):
    """Ask for a description of the mesh that the row's id names. The answer is its caption."""

    def __init__(
        self,
        *,
        prompt: str,
        mesh_files: Sequence[str],
        column_map: ColumnMap,
        new_system_prompt: str | None,
        train_on_input: bool | None,
        masking_strategy: str | None,
        mesh_dir: Folder,
    ) -> None:
        column_map = {"mesh": "id", **checked_column_map(column_map)}
        columns = Columns(["caption"], column_map, image_dir=None, mesh_dir=mesh_dir, mesh_files=mesh_files)
        super().__init__(columns, train_on_input, masking_strategy, new_system_prompt)
        self.prompt = prompt

    def __call__(self, sample: Mapping[str, Any]) -> dict[str, Any]:
        caption = self.columns.text(sample, "caption")
        return {"messages": self._finish(exchange(self.columns.media(sample), self.prompt, caption))}

"""Rows of one question and one answer."""

import warnings
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from mmdata.errors import Code, DataError, located
from mmdata.io.rows.row import text_of
from mmdata.messages.message import Message
from mmdata.options import also_by_position, passes_options_to
from mmdata.transforms.messages.columns import MEDIA_COLUMNS, Media, list_in
from mmdata.transforms.messages.to_messages import ToMessages


class InputOutputToMessages(ToMessages):
    """Turn a row into a user message (its images, then its meshes, then its text) and the assistant's answer.

    A row may list the answers of several people under "answers", for an evaluation to compare with. If
    "output" is mapped to that same column, the most frequent one is the assistant's answer.
    For the arguments, see `multimodal_instruct_dataset`.
    """

    @also_by_position("train_on_input", "column_map", "new_system_prompt", "image_dir", "masking_strategy")
    @passes_options_to(ToMessages)
    def __init__(self, **options: Any) -> None:
        super().__init__(("input", "output"), {"answers": ("answers",)}, **options)
        self._maps_answers = "answers" in (options.get("column_map") or {})

    def __call__(self, sample: Mapping[str, Any]) -> dict[str, Any]:
        media = self.columns.media(sample)
        question = self.columns.text(sample, "input", may_be_blank=any(media.values()))
        return {"messages": self._apply_options(exchange(media, question, self._answer(sample)))}

    def check_columns(self, columns: Collection[str]) -> None:
        super().check_columns(columns)
        self._warn_of_one_prompt(columns)

    def check_prompt_columns(self, columns: Collection[str]) -> None:
        super().check_prompt_columns(columns)
        self._warn_of_one_prompt(columns)

    def _warn_of_one_prompt(self, columns: Collection[str]) -> None:
        has_media = any(self.columns.is_among(kind, columns) for kind in MEDIA_COLUMNS)
        if not has_media and not self.columns.source_columns("input", columns):
            warnings.warn(
                "every row has the same question, and no image or mesh. If a column names their files, "
                "give it in column_map or in templates",
                stacklevel=1,
            )

    def references(self, sample: Mapping[str, Any]) -> list[str]:
        """Return the row's "answers": a list of texts, or of dicts with an "answer". It may be empty."""
        if self.columns.name(sample, "answers") is None:
            return []
        column, cell = self.columns.cell(sample, "answers")
        # Unless the user names the column, it may hold something else.
        if not self._maps_answers and not _lists_answers(cell):
            return []
        if isinstance(cell, str) and not cell.lstrip().startswith("["):
            return [cell] if cell.strip() else []
        with located(column=column):
            items = list_in(cell, "the answers")
            try:
                return [
                    text_of(item.get("answer", item) if isinstance(item, dict) else item) for item in items
                ]
            except DataError as error:
                error.reason += ". If these are no reference answers, set column_map['answers'] to None"
                raise

    def _answer(self, sample: Mapping[str, Any]) -> str:
        column, cell = self.columns.cell(sample, "output")
        is_list = isinstance(cell, list | tuple)
        if not is_list and not self._maps_answers:
            return self.columns.text(sample, "output")
        if column.casefold() == (self.columns.name(sample, "answers") or "").casefold():
            if not (votes := Counter(filter(str.strip, self.references(sample)))):
                raise DataError("the cell has no answer", column=column, code=Code.EMPTY_CELL)
            return votes.most_common(1)[0][0]
        if is_list:
            fix = f"If those are several people's answers, set column_map['answers'] to {column!r}"
            raise DataError(f"expected text, but the cell holds a list: {cell!r:.80}. {fix}", column=column)
        return self.columns.text(sample, "output")


def _lists_answers(cell: object) -> bool:
    if not isinstance(cell, list | tuple) or not cell:
        return False
    return "answer" in cell[0] if isinstance(cell[0], dict) else not isinstance(cell[0], list | tuple)


def exchange(media: Media, question: str, answer: str) -> list[Message]:
    """Return a user message of the media and the question, and the assistant's answer."""
    parts = [{"type": kind, "content": medium} for kind in media for medium in media[kind]]
    return [Message("user", [*parts, {"type": "text", "content": question}]), Message("assistant", answer)]

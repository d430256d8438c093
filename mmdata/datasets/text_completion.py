"""Rows of plain text, every token of which is trained."""

from dataclasses import dataclass
from typing import Any

from mmdata.datasets.pipeline import Pipeline, stage_attribute
from mmdata.datasets.row_dataset import RowDataset
from mmdata.datasets.stages import Conversation, ImageStage, MeshStage, MessageStage, PlainTextStage
from mmdata.errors import Code, DataError, suggest
from mmdata.io.rows.row import find_column
from mmdata.messages.message import Message
from mmdata.options import also_by_position, passes_options_to
from mmdata.transforms.messages.columns import Columns
from mmdata.transforms.protocols import check_model_transform


class TextCompletionDataset(RowDataset):
    """The text of `column`, encoded with `tokenizer.encode(text=..., add_bos=True, add_eos=add_eos)`.

    As in torchtune, a sample keeps at most `max_seq_len - 1` tokens; "cut_tokens" counts the others.
    `max_seq_len` is the tokenizer's unless given. For the other arguments, see `multimodal_instruct_dataset`.
    """

    add_eos = stage_attribute("tokens", "add_eos", "Whether each text ends with the EOS token.")
    max_seq_len = stage_attribute("tokens", "max_seq_len", "A sample has fewer tokens than this.")

    @also_by_position("filter_fn")
    @passes_options_to(RowDataset)
    def __init__(
        self,
        tokenizer: Any,
        source: Any,
        column: str = "text",
        add_eos: bool = True,
        *,
        max_seq_len: int | None = None,
        **options: Any,
    ) -> None:
        check_model_transform(tokenizer, "encode")
        max_seq_len = getattr(tokenizer, "max_seq_len", None) if max_seq_len is None else max_seq_len
        if max_seq_len is not None and max_seq_len < 2:
            raise DataError(f"max_seq_len={max_seq_len} leaves nothing to train on")
        self.column = column
        messages = _TextColumnStage(
            Columns(["text"], {"text": column}, image_dir=None, mesh_dir=None), column
        )
        tokens = PlainTextStage(tokenizer, add_eos, max_seq_len)
        pipeline = Pipeline(messages, MeshStage(None), ImageStage(None), tokens)
        super().__init__(pipeline, source=source, **options)


@dataclass(frozen=True)
class _TextColumnStage(MessageStage):
    """Reads one column as a single message. Its transform is the `Columns` that finds the cell."""

    column: str

    def check_columns(self, columns: list[str]) -> None:
        if find_column(self.column, columns) is None:
            raise DataError(
                f"no such column: set column=. {suggest(self.column, columns)}",
                column=self.column,
                code=Code.MISSING_COLUMN,
            )

    def __call__(self, row: dict[str, Any]) -> list[Conversation]:
        return [{"messages": [Message("assistant", self.transform.text(row, "text", may_be_blank=True))]}]

"""Rows of plain text, every token of which is trained."""

import warnings
from typing import Any

from mmdata.datasets.packing import refuse_packing
from mmdata.datasets.row_dataset import RandomKey, RowDataset
from mmdata.datasets.sample import Sample, finish_sample
from mmdata.errors import DataError, suggest
from mmdata.io.rows.row import find_column
from mmdata.transforms.messages.columns import Columns
from mmdata.transforms.protocols import check_model_transform


class TextCompletionDataset(RowDataset):
    """The text of `column`, encoded with `tokenizer.encode(text=..., add_bos=True, add_eos=add_eos)`.

    As in torchtune, a sample keeps at most `max_seq_len - 1` tokens; "cut_tokens" counts the others.
    `max_seq_len` is the tokenizer's unless given. For the other arguments, see `multimodal_instruct_dataset`.
    """

    def __init__(
        self,
        tokenizer: Any,
        source: Any,
        column: str = "text",
        add_eos: bool = True,
        filter_fn: Any = None,
        *,
        max_seq_len: int | None = None,
        packed: bool = False,
        **options: Any,
    ) -> None:
        refuse_packing(packed)
        check_model_transform(tokenizer, "encode")
        self.model_transform = tokenizer
        self.column = column
        self.add_eos = add_eos
        self.max_seq_len = getattr(tokenizer, "max_seq_len", None) if max_seq_len is None else max_seq_len
        if self.max_seq_len is not None and self.max_seq_len < 2:
            raise DataError(f"max_seq_len={self.max_seq_len} leaves nothing to train on")
        self._columns = Columns(["text"], {"text": column}, image_dir=None, mesh_dir=None)
        super().__init__(source=source, filter_fn=filter_fn, **options)

    def _check_columns(self, columns: list[str]) -> None:
        if find_column(self.column, columns) is None:
            raise DataError(
                f"no such column: set column=. {suggest(self.column, columns)}", column=self.column
            )

    def _sample(self, row: dict[str, Any], key: RandomKey) -> Sample:
        text = self._columns.text(row, "text", may_be_blank=True)
        tokens = self.model_transform.encode(text=text, add_bos=True, add_eos=self.add_eos)
        kept = tokens if self.max_seq_len is None else tokens[: self.max_seq_len - 1]
        if n_cut := len(tokens) - len(kept):
            message = f"samples are being cut to fit max_seq_len={self.max_seq_len}: see their 'cut_tokens'"
            warnings.warn(message, stacklevel=1)
        return finish_sample({"tokens": kept, "mask": [False] * len(kept), "cut_tokens": n_cut}, [])

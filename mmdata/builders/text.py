"""Datasets of plain text."""

from typing import Any

from mmdata.builders.hub_defaults import within
from mmdata.datasets.row_dataset import RowFilter
from mmdata.datasets.text_completion import TextCompletionDataset

_WIKITEXT_SUBSET = "wikitext-103-v1"


def text_completion_dataset(
    tokenizer: Any,
    source: Any,
    column: str = "text",
    add_eos: bool = True,
    packed: bool = False,
    split_across_pack: bool = True,
    split: str = "train",
    filter_fn: RowFilter | None = None,
    **options: Any,
) -> TextCompletionDataset:
    """Build samples from the text in `column`, or from the lines of a text file. Every token is trained.

    `split_across_pack` matters only for packing. For the other arguments, see `TextCompletionDataset`.
    """
    return TextCompletionDataset(
        tokenizer, source, column, add_eos, filter_fn, packed=packed, split=split, **options
    )


def cnn_dailymail_articles_dataset(
    tokenizer: Any,
    source: Any = "ccdv/cnn_dailymail",
    max_seq_len: int | None = None,
    filter_fn: RowFilter | None = None,
    split: str = "train",
    **options: Any,
) -> TextCompletionDataset:
    """`text_completion_dataset` on the "article" of each row of CNN / DailyMail."""
    options = {"column": "article", **within(source, "name", "3.0.0", default="3.0.0"), **options}
    return text_completion_dataset(
        tokenizer, source, max_seq_len=max_seq_len, filter_fn=filter_fn, split=split, **options
    )


def wikitext_dataset(
    tokenizer: Any,
    source: Any = "EleutherAI/wikitext_document_level",
    subset: str = _WIKITEXT_SUBSET,
    max_seq_len: int | None = None,
    packed: bool = False,
    filter_fn: RowFilter | None = None,
    split: str = "train",
    **options: Any,
) -> TextCompletionDataset:
    """`text_completion_dataset` on the "page" of each row of a `subset` of WikiText."""
    options = {"column": "page", **within(source, "name", subset, default=_WIKITEXT_SUBSET), **options}
    return text_completion_dataset(
        tokenizer, source, max_seq_len=max_seq_len, packed=packed, filter_fn=filter_fn, split=split, **options
    )

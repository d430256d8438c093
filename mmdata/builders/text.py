"""Datasets of plain text."""

from functools import partial
from typing import Any

from mmdata.batching.packed import PackedDataset, refuse_splitting
from mmdata.builders.hub_defaults import within
from mmdata.datasets.packing import pack_length
from mmdata.datasets.row_dataset import RowFilter
from mmdata.datasets.text_completion import TextCompletionDataset

_WIKITEXT_SUBSET = "wikitext-103-v1"


def text_completion_dataset(
    tokenizer: Any,
    source: Any,
    column: str = "text",
    add_eos: bool = True,
    packed: bool = False,
    split_across_pack: bool = False,
    split: str = "train",
    filter_fn: RowFilter | None = None,
    **options: Any,
) -> TextCompletionDataset | PackedDataset:
    """Build samples from the text in `column`, or from the lines of a text file. Every token is trained.

    With `packed`, it is a `PackedDataset`, and `split_across_pack` must be False. For the other arguments,
    see `TextCompletionDataset`.
    """
    build = partial(
        TextCompletionDataset, tokenizer, source, column, add_eos, filter_fn, split=split, **options
    )
    if not packed:
        return build()
    refuse_splitting(split_across_pack)
    length = pack_length(
        tokenizer, max_seq_len=options.get("max_seq_len"), streaming=options.get("streaming", False)
    )
    return PackedDataset(build(), max_seq_len=length)


def cnn_dailymail_articles_dataset(
    tokenizer: Any,
    source: Any = "ccdv/cnn_dailymail",
    max_seq_len: int | None = None,
    filter_fn: RowFilter | None = None,
    split: str = "train",
    **options: Any,
) -> TextCompletionDataset | PackedDataset:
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
) -> TextCompletionDataset | PackedDataset:
    """`text_completion_dataset` on the "page" of each row of a `subset` of WikiText."""
    options = {"column": "page", **within(source, "name", subset, default=_WIKITEXT_SUBSET), **options}
    return text_completion_dataset(
        tokenizer, source, max_seq_len=max_seq_len, packed=packed, filter_fn=filter_fn, split=split, **options
    )

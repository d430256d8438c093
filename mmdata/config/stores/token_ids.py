"""Refusing a token that the model has no embedding for, which would be an IndexError or a CUDA assertion."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mmdata.datasets.concat import ConcatDataset
from mmdata.datasets.sample import Sample
from mmdata.errors import Code, DataError
from mmdata.transforms.messages.chosen_rejected import SIDES

TOKEN_KEYS = ("tokens", *(f"{side}_input_ids" for side in SIDES))


def count_embeddings(model_config: Any) -> int:
    return int(model_config.get_text_config().vocab_size)


def token_lists(sample: Mapping[str, Any]) -> list[Any]:
    return [sample[key] for key in TOKEN_KEYS if key in sample]


def check_token_ids(sample: Mapping[str, Any], n_embeddings: int) -> None:
    for tokens in map(np.asarray, token_lists(sample)):
        if len(unknown := tokens[(tokens < 0) | (tokens >= n_embeddings)]):
            raise DataError(
                f"a sample has the token id {unknown[0]}, and the model has {n_embeddings:,} embeddings. "
                "It was made with another tokenizer",
                code=Code.STORE_MISFIT,
            )


class CheckedTokenIds(ConcatDataset):
    """The items of one dataset, each checked as it is read, since a store is too large to check at once."""

    def __init__(self, dataset: Any, n_embeddings: int) -> None:
        super().__init__([dataset])
        self._n_embeddings = n_embeddings

    def with_children(self, children: Iterable[Any]) -> "CheckedTokenIds":
        (dataset,) = children
        return CheckedTokenIds(dataset, self._n_embeddings)

    def __getitem__(self, index: int) -> Sample:
        check_token_ids(item := super().__getitem__(index), self._n_embeddings)
        return item

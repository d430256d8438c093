"""From prompts to decoded answers."""

from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import torch

from mmdata.datasets.collator import Collator
from mmdata.errors import DataError
from mmdata.messages.message import Message
from mmdata.training.model import MeshLanguageModel


class Answerer:
    """Answers conversations a batch at a time, each up to the end of its turn.

    Args:
        transform: A model transform that takes `inference=True` and has a `tokenizer`.
        mesh_fields: The point fields that the mesh encoder reads.
    """

    def __init__(self, transform: Any, mesh_fields: Sequence[str] = ()) -> None:
        if not hasattr(transform, "tokenizer"):
            raise DataError("making prompts and decoding answers needs a HuggingFaceTransform")
        self._transform = transform
        self._collator = Collator(transform, mesh_fields=mesh_fields, padding_side="left")
        self._ends_of_turn = _ends_of_turn(transform)

    def prompts(self, chats: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """A batch, padded on the left. A chat holds "messages", of which a final answer is left out."""
        return self._collator([self._transform(chat, inference=True) for chat in chats])

    def __call__(
        self,
        model: MeshLanguageModel,
        chats: Sequence[Mapping[str, Any]],
        *,
        max_new_tokens: int,
        bf16: bool = False,
        **settings: Any,
    ) -> list[str]:
        """Greedy, unless `settings` for transformers' `generate` say otherwise."""
        if settings.get("num_return_sequences", 1) != 1 or settings.get("return_dict_in_generate"):
            raise DataError("each question gets one text as its answer: for more, call model.generate")
        device = model.language_model.get_input_embeddings().weight.device
        batch = {
            key: value.to(device) for key, value in self.prompts(chats).items() if torch.is_tensor(value)
        }
        usual = model.language_model.generation_config.eos_token_id
        stops = {*self._ends_of_turn, *_as_ids(settings.pop("eos_token_id", usual))}
        defaults = {"do_sample": False, "num_beams": 1, "pad_token_id": self._collator.pad_id}
        was_training = model.training
        try:
            with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
                tokens = model.eval().generate(
                    batch,
                    max_new_tokens=max_new_tokens,
                    eos_token_id=sorted(stops) or None,
                    **defaults | settings,
                )
        finally:
            model.train(was_training)
        return [self._decoded(row, stops) for row in tokens.tolist()]

    def _decoded(self, tokens: list[int], stops: Collection[int]) -> str:
        answer = list(takewhile(lambda token: token not in stops, tokens))
        return str(self._transform.tokenizer.decode(answer, skip_special_tokens=True)).strip()


def _as_ids(ids: int | Sequence[int] | None) -> list[int]:
    return [] if ids is None else list(np.atleast_1d(ids).tolist())


def _ends_of_turn(transform: Any) -> set[int]:
    """A base model's generation config may not list the token that its chat template ends a turn with."""
    sample = transform({"messages": [Message("user", "Q", masked=True), Message("assistant", "A")]})
    trained = [token for token, masked in zip(sample["tokens"], sample["mask"], strict=True) if not masked]
    ends = [token for token in trained if token in transform.tokenizer.added_tokens_decoder]
    return set(ends[-1:])

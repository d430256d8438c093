"""Generating answers for held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import TrainingArguments

from mmdata.datasets.collator import Collator
from mmdata.datasets.sft import SFTDataset
from mmdata.errors import DataError, located
from mmdata.messages.message import Message, map_meshes, meshes_of
from mmdata.progress import with_progress
from mmdata.training.model import MeshLanguageModel


@dataclass
class Prediction:
    question: str
    expected: str
    generated: str


def exact_match(predictions: Sequence[Prediction]) -> float:
    return sum(each.generated.strip() == each.expected.strip() for each in predictions) / len(predictions)


def _question_and_answer(messages: Sequence[Message]) -> tuple[str, str]:
    """An answer is several messages where prose leads into a tool call."""
    last = max(at for at, message in enumerate(messages) if message.role != "assistant")
    return messages[last].text_content, "".join(message.text_content for message in messages[last + 1 :])


class Evaluator:
    """Answers the last question of each conversation greedily. Making one reads and checks every row."""

    def __init__(
        self,
        dataset: SFTDataset,
        arguments: TrainingArguments,
        mesh_fields: Sequence[str],
        max_new_tokens: int,
    ) -> None:
        if not isinstance(dataset, SFTDataset) or not len(dataset):
            raise DataError("eval_dataset must be an SFTDataset with at least one sample")
        self._dataset = dataset
        self._transform: Any = dataset.model_transform
        if not hasattr(self._transform, "tokenizer"):
            raise DataError("eval_dataset needs a HuggingFaceTransform, to make prompts and decode answers")
        self._arguments = arguments
        self._collator = Collator(self._transform, mesh_fields=mesh_fields, padding_side="left")
        self._max_new_tokens = max_new_tokens
        self._stop_ids: set[int] = set()
        self.rows_with_meshes: list[int] = []
        for index in with_progress(range(len(dataset)), "Checking held-out rows"):
            self._inspect(index)

    def _inspect(self, index: int) -> None:
        sample = self._dataset[index]
        with located(row=index):
            self._collator([sample])
        if sample["meshes"]:
            self.rows_with_meshes.append(index)
        # A base model's generation config may not list the token that its chat template ends a turn with.
        trained = [
            token for token, masked in zip(sample["tokens"], sample["mask"], strict=True) if not masked
        ]
        self._stop_ids.update(set(trained[-1:]) & self._transform.tokenizer.added_tokens_decoder.keys())

    def predict(
        self, model: MeshLanguageModel, description: str, *, shuffle_meshes: bool = False
    ) -> list[Prediction]:
        """With `shuffle_meshes`, each row gets the meshes of another: a model that reads them does worse."""
        order = np.random.default_rng(self._arguments.seed).permutation(self.rows_with_meshes).tolist()
        donors = dict(zip(order, order[1:] + order[:1], strict=True)) if shuffle_meshes else {}
        indices, size = range(len(self._dataset)), self._arguments.per_device_eval_batch_size
        predictions = []
        for start in with_progress(indices[::size], description):
            chats = [self._conversation(index, donors.get(index)) for index in indices[start : start + size]]
            for chat, answer in zip(chats, self._answer(model, chats), strict=True):
                predictions.append(Prediction(*_question_and_answer(chat["messages"]), answer))
        return predictions

    def _conversation(self, index: int, donor: int | None) -> dict[str, Any]:
        """The row up to its last answer, with the donor's meshes."""
        chat = self._dataset.conversation(index)
        answers = [at for at, message in enumerate(chat["messages"]) if message.role == "assistant"]
        if not answers:
            raise DataError("a held-out row needs an answer to compare with", row=index)
        messages = chat["messages"][: answers[-1] + 1]
        if donor is not None:
            others = meshes_of(self._dataset.messages(donor))
            messages = map_meshes(messages, lambda _, position: others[position % len(others)])
        return {**chat, "messages": messages}

    def _answer(self, model: MeshLanguageModel, chats: Sequence[dict[str, Any]]) -> list[str]:
        device = self._arguments.device
        batch = self._collator([self._transform(chat, inference=True) for chat in chats])
        batch = {key: value.to(device) for key, value in batch.items() if isinstance(value, torch.Tensor)}
        usual_stops = np.atleast_1d(model.language_model.generation_config.eos_token_id or []).tolist()
        with torch.autocast(device.type, torch.bfloat16, enabled=self._arguments.bf16):
            tokens = model.eval().generate(
                batch,
                max_new_tokens=self._max_new_tokens,
                do_sample=False,
                eos_token_id=sorted({*self._stop_ids, *usual_stops}) or None,
                pad_token_id=self._collator.pad_id,
            )
        return [
            text.strip() for text in self._transform.tokenizer.batch_decode(tokens, skip_special_tokens=True)
        ]

"""The model transform of an inspection that has no model."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmdata.messages.message import Message
from mmdata.transforms.tokens.chat_tokens import check_encodable, check_trainable
from mmdata.transforms.tokens.chat_turns import checked_tools


class NoTokenizer:
    """Stands in for the model transform, and refuses what any tokenizer would. Its token means nothing."""

    max_seq_len = None
    reads_reasoning = True

    def __call__(self, sample: Mapping[str, Any]) -> dict[str, Any]:
        messages: Sequence[Message] = sample["messages"]
        checked_tools(sample.get("tools"))
        check_trainable(message.masked for message in messages)
        text = "".join(message.text_content + (message.reasoning or "") for message in messages)
        return {"tokens": self.encode(text), "mask": [False]}

    def encode(self, text: str, **_: Any) -> list[int]:
        check_encodable(text)
        return [0]

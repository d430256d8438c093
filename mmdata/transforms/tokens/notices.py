"""What a conversation holds that is not trained as it is written."""

import re
import warnings
from collections.abc import Collection, Sequence
from typing import NamedTuple

from mmdata.errors import Code
from mmdata.messages.message import Message
from mmdata.messages.reasoning import REASONING_TAGS
from mmdata.transforms.tokens.chat_format import any_of
from mmdata.transforms.tokens.chat_template import RenderedChat

_SPELLED_TOKEN = (
    "a trained turn spells a special token, which is trained as pieces of text. To train it as one token, "
    "name it in HuggingFaceTransform's keep_tokens. `mmdata inspect` lists the rows and tokens"
)
_SOME_REASONING = (
    "the model's chat template leaves out the reasoning of some turns, such as those before the last "
    "question, so it is not trained. `mmdata inspect` lists the rows"
)
_NO_REASONING = (
    "the model's chat template has no place for a turn's reasoning, so it is not trained. To train it, "
    "write it into the answer's text"
)


class Notice(NamedTuple):
    code: Code
    reason: str


class Notices:
    """Finds special tokens that are trained as text, and words the loss of reasoning."""

    def __init__(self, escaped_tokens: Collection[str], writes_reasoning: bool) -> None:
        self._escaped_token = re.compile(any_of(escaped_tokens))
        self._writes_reasoning = writes_reasoning

    def of_tokens(self, messages: Sequence[Message]) -> list[Notice]:
        spelled = []
        for message in (each for each in messages if not each.masked):
            spelled += self._escaped_token.findall(message.reasoning or "")
            tags = REASONING_TAGS if message.role == "assistant" else ()
            spelled += [
                token for token in self._escaped_token.findall(message.text_content) if token not in tags
            ]
        return [Notice(Code.SPELLED_TOKEN, ", ".join(dict.fromkeys(spelled)))] if spelled else []

    def of_reasoning(self, dropped: Sequence[int]) -> list[Notice]:
        places = f"in message{'s' * (len(dropped) > 1)} {', '.join(map(str, dropped))}"
        return [Notice(Code.DROPPED_REASONING, places)] if dropped else []

    def warn(self, messages: Sequence[Message], chat: RenderedChat) -> None:
        """Warn in words that are the same for every row, so that each warning is shown once."""
        if chat.literals and self.of_tokens(messages):
            warnings.warn(_SPELLED_TOKEN, stacklevel=1)
        if chat.dropped_reasoning:
            warnings.warn(_SOME_REASONING if self._writes_reasoning else _NO_REASONING, stacklevel=1)

"""What a chat template writes around reasoning, and how to find that again in a generated turn."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Self

from mmdata.messages.reasoning import REASONING_TAGS, split_reasoning, with_reasoning
from mmdata.transforms.tokens.chat_format import ChatFormat, trial_chat

Decode = Callable[[Sequence[int]], str]

_OPEN_TAG = re.compile(r"<[^<>\s]*")


@dataclass(frozen=True)
class ReasoningFormat:
    """The texts that a template puts around reasoning. All are empty if it has no place for any.

    Attributes:
        opening: What stands between the role header and the reasoning.
        closing: What stands between the reasoning and the answer.
        direct: What stands between the prompt and an answer without reasoning, such as a channel's name.
        is_opened_by_prompt: Whether a prompt ends with the opening, so that the model starts to reason.
    """

    opening: str = ""
    closing: str = ""
    direct: str = ""
    is_opened_by_prompt: bool = False

    @classmethod
    def of(cls, form: ChatFormat) -> Self:
        if not form.writes_reasoning:
            return cls()
        answered, called = (_after_question(text) for text in form.reasoning_trials("T1x"))
        before, _, after = (answered if "T1x" in answered else called).partition("T1x")
        if "T1x" in answered:
            closing = after.partition("A1x")[0].strip()
        else:
            closing = token[0] if (token := form.added_token.search(after)) else ""
        plain = _after_question(form.trial(trial_chat("Q1x", "A1x"))).partition("A1x")[0]
        prompt = _after_question(form.trial(trial_chat("Q1x"), as_prompt=True))
        has_header = prompt != _after_question(form.trial(trial_chat("Q1x")))
        header = _common_start(before, plain, prompt if has_header else plain)
        header = header[: before_open_tag(header, len(header))]
        # Some templates open the reasoning in every answer. The tag is trained as under the others.
        opening = before[len(header.partition(REASONING_TAGS[0])[0]) :]
        direct = plain.removeprefix(prompt).strip() if has_header and plain.startswith(prompt) else ""
        return cls(
            opening, closing, direct, bool(opening.strip()) and prompt.rstrip().endswith(opening.strip())
        )

    def with_delimiters(self, text: str, start: int, stop: int) -> tuple[int, int]:
        """Widen the span of a reasoning over what opens and closes it, which the model writes too."""
        end, opening = start, self.opening.rstrip()
        while end and text[end - 1].isspace():
            end -= 1
        if opening and text.endswith(opening, 0, end):
            start = end - len(opening)
        closing = re.compile(rf"\s*{re.escape(self.closing)}\s*").match(text, stop)
        return start, closing.end() if closing else stop

    def read(self, tokens: Sequence[int], decode: Decode, decode_all: Decode, is_cut: bool) -> str:
        """Decode a generated turn. `decode` skips the special tokens that `decode_all` shows."""
        opening_tag, closing_tag = REASONING_TAGS
        whole, opening = decode_all(tokens).lstrip(), self.opening.strip()
        is_opened = self.is_opened_by_prompt or (opening and whole.startswith(opening))
        if is_cut and is_opened and self.closing not in whole:
            return f"{opening_tag}\n{whole.removeprefix(opening).strip()}"
        if self.closing and self.closing != closing_tag and self.closing in whole:
            reasoning = whole.partition(self.closing)[0].removeprefix(opening).strip()
            return with_reasoning(reasoning, _text_after(self.closing, tokens, decode, decode_all)).strip()
        if self.direct and whole.startswith(self.direct):
            return _text_after(self.direct, tokens, decode, decode_all)
        text = decode(tokens).strip()
        reasoning, answer = split_reasoning(text)
        return (
            text if reasoning and text.startswith(opening_tag) else with_reasoning(reasoning, answer).strip()
        )


def before_open_tag(text: str, stop: int) -> int:
    """Move `stop` back over a half tag, such as a lone "<", which may end the common start of two texts."""
    start = text.rfind("<", 0, stop)
    return start if start >= 0 and _OPEN_TAG.fullmatch(text, start, stop) else stop


def _common_start(*texts: str) -> str:
    shared = takewhile(lambda characters: len(set(characters)) == 1, zip(*texts, strict=False))
    return "".join(characters[0] for characters in shared)


def _after_question(text: str) -> str:
    return text.partition("Q1x")[2]


def _text_after(marker: str, tokens: Sequence[int], decode: Decode, decode_all: Decode) -> str:
    # The cut is made in the tokens, since the marker's own are among those that `decode` skips.
    count = bisect_left(range(len(tokens) + 1), True, key=lambda n: marker in decode_all(tokens[:n]))
    return (decode_all(tokens[:count]).partition(marker)[2] + decode(tokens[count:])).strip()

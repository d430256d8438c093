"""Tokenizing word by word, with the ids of known words remembered.

A byte-level BPE tokenizer cuts a text at its added tokens, cuts the rest into words by a pattern, and encodes
each word alone. Most of its time goes into keeping each byte's offset through those cuts. So for a few known
patterns, ASCII text is cut here. The tokenizer still encodes each new word, and all other text.
"""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate, chain
from operator import itemgetter
from typing import Any, Self

from tokenizers import Tokenizer
from tokenizers.models import BPE

from mmdata.transforms.tokens.chat_format import any_of
from mmdata.transforms.tokens.chat_spans import Span

# ByteLevel has the first built in. None looks behind, and each leaves a word whole that is given alone.
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_QWEN2 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
_LLAMA3 = _QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")

# A full cache takes about 15 MB.
_MAX_WORDS = 1 << 16
_MAX_WORD_LENGTH = 64


class Words:
    """A text as parts that were each encoded alone. `offsets_of` gives the spans of a part's tokens in it."""

    def __init__(
        self, words: list[str], ids: list[Sequence[int]], offsets_of: Callable[[str], Sequence[Span]]
    ) -> None:
        self.ids = list(chain.from_iterable(ids))
        self._words, self._offsets_of = words, offsets_of
        self._starts = list(accumulate(map(len, words[:-1]), initial=0))
        self._first_tokens = list(accumulate(map(len, ids), initial=0))

    def token_span(self, span: Span) -> Span:
        """Return the span of the tokens that overlap these characters."""
        first = self._count_tokens(span[0], bisect_right, itemgetter(1))
        return first, self._count_tokens(span[1], bisect_left, itemgetter(0)) if span[0] < span[1] else first

    def _count_tokens(self, position: int, bisect: Callable[..., int], edge: Callable[[Span], int]) -> int:
        at = bisect(self._starts, position) - 1
        offsets = self._offsets_of(self._words[at])
        return self._first_tokens[at] + bisect(offsets, position - self._starts[at], key=edge)


class WordCache(dict[str, tuple[int, ...]]):
    """The ids of each word. Make one with `of`. A copy starts empty."""

    def __init__(self, tokenizer: Tokenizer, pattern: str) -> None:
        self._tokenizer, self._pattern = tokenizer, pattern
        # In ASCII, the only letters and numbers are these.
        pattern = pattern.replace(r"\p{L}\p{N}]", "A-Za-z0-9]")
        self._word = re.compile(pattern.replace(r"\p{L}", "[A-Za-z]").replace(r"\p{N}", "[0-9]"), re.ASCII)
        added = tokenizer.get_added_tokens_decoder().values()
        # The tokenizer looks for the normalized ones later, in what the others leave.
        self._added_token = re.compile(f"({any_of([t.content for t in added if not t.normalized])})")
        self._normalized_token = re.compile(any_of([t.content for t in added if t.normalized]))

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> Self | None:
        """Return a cache, or None unless the tokenizer's settings show that it gives the same tokens."""
        if not isinstance(tokenizer.model, BPE) or tokenizer.model.dropout:
            return None
        for token in tokenizer.get_added_tokens_decoder().values():
            is_normalized = token.normalized and tokenizer.normalizer and not token.content.isascii()
            if token.lstrip or token.rstrip or token.single_word or is_normalized:
                return None
        pattern = _word_pattern(tokenizer)
        return cls(tokenizer, pattern) if pattern else None

    def __reduce__(self) -> tuple[Any, ...]:
        # Another thread may add words while they are being copied.
        return type(self), (self._tokenizer, self._pattern)

    def __missing__(self, word: str) -> tuple[int, ...]:
        ids = tuple(self._tokenizer.encode(word, add_special_tokens=False).ids)
        if len(self) >= _MAX_WORDS:
            self.clear()
        if len(word) <= _MAX_WORD_LENGTH:
            self[word] = ids
        return ids

    def encode(self, text: str) -> Words:
        words: list[str] = []
        ids: list[Sequence[int]] = []
        offsets: dict[str, Sequence[Span]] = {}
        for index, part in enumerate(self._added_token.split(text)):
            if index % 2:
                found, offsets[part] = [part], [(0, len(part))]
            elif part.isascii() and not self._normalized_token.search(part):
                found = self._word.findall(part)
            else:
                encoding = self._tokenizer.encode(part, add_special_tokens=False)
                words.append(part)
                ids.append(encoding.ids)
                offsets[part] = encoding.offsets
                continue
            words += found
            ids += map(self.__getitem__, found)

        def offsets_of(word: str) -> Sequence[Span]:
            if word not in offsets:
                offsets[word] = self._tokenizer.encode(word, add_special_tokens=False).offsets
            return offsets[word]

        return Words(words or [""], ids, offsets_of)


def _word_pattern(tokenizer: Tokenizer) -> str | None:
    """Return the known pattern by which the tokenizer cuts words, if it does nothing else to ASCII text."""
    # Without the vocabulary, the settings are quick to write out.
    bare = Tokenizer(BPE())
    bare.normalizer, bare.pre_tokenizer = tokenizer.normalizer, tokenizer.pre_tokenizer
    settings = json.loads(bare.to_str())
    if settings["normalizer"] not in (None, {"type": "NFC"}):
        return None
    match settings["pre_tokenizer"]:
        case {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}:
            return _GPT2
        case {
            "type": "Sequence",
            "pretokenizers": [
                {
                    "type": "Split",
                    "pattern": {"Regex": str(pattern)},
                    "behavior": "Isolated",
                    "invert": False,
                },
                {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False},
            ],
        } if pattern in (_GPT2, _QWEN2, _LLAMA3):
            return pattern
    return None

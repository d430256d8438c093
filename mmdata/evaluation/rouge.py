"""ROUGE-L, for captions and other answers that rarely match word for word."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import regex

from mmdata.errors import Code, DataError

# These scripts put no spaces between words, so each character counts as one.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_WORD = regex.compile(
    rf"(?V1)[{_UNSPACED}&&[\p{{L}}\p{{N}}]]\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}]--{_UNSPACED}]+"
)


@dataclass(eq=False)
class RougeL:
    """A metric that gives `rouge_l`: the F1 score of the longest common subsequence of words.

    Case and punctuation are ignored, and words are not stemmed. In Chinese, Japanese, Thai and other scripts
    without spaces, each character is a word. It needs the `train` extra.
    """

    def __post_init__(self) -> None:
        try:
            from rouge_score.rouge_scorer import RougeScorer
        except ImportError:
            reason = "RougeL needs rouge-score, from the extra 'train': run `pip install rouge-score`"
            raise DataError(reason, code=Code.MISSING_EXTRA) from None
        self._scorer = RougeScorer(["rougeL"], tokenizer=_AnyScriptTokenizer())

    def __call__(self, generated: str, expected: str | Sequence[str]) -> float:
        """Return the score of one answer. Of several expected ones, the nearest counts."""
        references = [expected] if isinstance(expected, str) else expected
        return float(self._scorer.score_multi(references, generated)["rougeL"].fmeasure)


class _AnyScriptTokenizer:
    """The library's own tokenizer drops every letter outside a to z. On ASCII words, the two agree."""

    def tokenize(self, text: str) -> list[str]:
        text = unicodedata.normalize("NFKC", text).casefold()
        # An answer of symbols alone must still equal itself.
        return _WORD.findall(text) or text.split()

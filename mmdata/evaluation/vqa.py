"""The accuracy of the VQA benchmark, in which several people answer each question."""

import re
from collections.abc import Sequence

from mmdata.errors import DataError
from mmdata.evaluation.scores import ARTICLES, NUMBER_WORDS, is_vqa_match

# An answer is wholly right if this many people gave it.
_FULL_AGREEMENT = 3
_MARKS = '!"()+,-/;<=>?@[\\]_`{}'
_CONTRACTION = re.compile(
    r".+(n't|'d|'ll|'re|'ve)|(he|how|that|there|what|when|where|who|why)'s|o'clock|ma'am|y'all"
)


def vqa_accuracy(generated: str, expected: str | Sequence[str]) -> float:
    """Score an answer against one expected answer, or against several as the VQA benchmark does.

    Each of several references is left out in turn, and the answer gets a third for each of the others that
    it equals, up to 1. The score is the mean. An evaluation always reports it.
    """
    references = [expected] if isinstance(expected, str) else expected
    if not references:
        raise DataError("there is no expected answer to compare with")
    if len(references) == 1:
        return float(is_vqa_match(generated, references[0]))
    answer = _benchmark_words(generated)
    matches = [_benchmark_words(reference) == answer for reference in references]
    n_matches = sum(matches)
    votes = sum(min(n_matches - left_out, _FULL_AGREEMENT) for left_out in matches)
    return votes / (_FULL_AGREEMENT * len(references))


def _benchmark_words(answer: str) -> list[str]:
    """Normalize by the benchmark's rules, which are coarser than those for one answer: -3 equals 3."""
    text = " ".join(answer.lower().split())
    has_thousands = re.search(r"\d,\d", text) is not None
    # A mark splits a word, as in t-shirt, unless it also stands beside a space.
    replacements = {
        ord(mark): "" if has_thousands or f" {mark}" in text or f"{mark} " in text else " " for mark in _MARKS
    }
    words = re.sub(r"\.(?!\d)", "", text.translate(replacements)).split()
    return [
        word.replace("'", "") if _CONTRACTION.fullmatch(word) else NUMBER_WORDS.get(word, word)
        for word in words
        if word not in ARTICLES
    ]

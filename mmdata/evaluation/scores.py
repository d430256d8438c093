"""Whether an answer counts as right."""

import re
import unicodedata

from mmdata.messages.reasoning import split_reasoning

NUMBER_WORDS = {
    word: str(number)
    for number, word in enumerate(
        ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
    )
} | {"none": "0"}
ARTICLES = {"a", "an", "the"}
_THOUSANDS = re.compile(r"(?<![\d.,])\d{1,3}(,\d{3})+(?!,?\d)")
_APOSTROPHE_IN_WORD = re.compile(r"(?<=[^\W\d])['\N{RIGHT SINGLE QUOTATION MARK}](?=[^\W\d])")
# The VQA benchmark's marks, less those that change a value (+ < > =), and with quotes and full-width stops.
_MARKS = re.escape(";/[]\"{}()\\_-@`,?!.'\u2018\u2019\u201c\u201d\u3002")
_WORD = re.compile(
    rf"""
    (?: (?<![\w.]) -(?=\.?\d)       # a sign
      | (?<![^\W\d]) \.(?=\d)       # a decimal point
      | (?<=\d) [/,](?=\d)          # a fraction, or a decimal comma
      | (?<=\de) -(?=\d)            # an exponent's sign
      | [^\s{_MARKS}]
    )+""",
    re.VERBOSE,
)


def final_answer(text: str) -> str:
    """Return an answer without the reasoning before it, which no two answers would share word for word."""
    return split_reasoning(text)[1]


def normalize_answer(answer: str) -> str:
    """Drop case, punctuation and articles, and write small numbers as digits, as VQA benchmarks do.

    Unlike those, it keeps a number's sign and decimal point, and never reduces an answer to nothing.
    """
    text = unicodedata.normalize("NFC", answer).casefold().replace("\N{MINUS SIGN}", "-")
    text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)
    words = _WORD.findall(_APOSTROPHE_IN_WORD.sub("", text))
    # An "a" that ends the answer, or stands in a list of letters, names a choice.
    names_choices = any(len(word) == 1 and "b" <= word <= "h" for word in words)
    kept = [
        NUMBER_WORDS.get(word, word)
        for at, word in enumerate(words, 1)
        if word not in ARTICLES or at == len(words) or (word == "a" and names_choices)
    ]
    return " ".join(kept or text.split())


def is_exact_match(generated: str, expected: str) -> bool:
    return generated.strip() == expected.strip()


def is_vqa_match(generated: str, expected: str) -> bool:
    return normalize_answer(generated) == normalize_answer(expected)

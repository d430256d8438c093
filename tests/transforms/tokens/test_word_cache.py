"""The word cache gives the tokenizer's own ids and offsets, or is not used."""

import copy
import pickle
import random

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX as QWEN2

from mmdata import HuggingFaceTransform
from mmdata.transforms.tokens import word_cache
from mmdata.transforms.tokens.word_cache import WordCache
from tests.byte_tokenizer import tokenizer_for
from tests.transforms.tokens.chats import STOCK_TEMPLATES, chat

ASCII = [chr(code) for code in range(128)]
USUAL = [
    *"  \n\n\t\r'.<>_1",
    "  ",
    "the",
    "It",
    "'s",
    "'S",
    "'re",
    "'LL",
    "12345",
    "<|a|>",
    "<|a|>b",
    "<t>",
    "x y",
]
OTHERS = ["é", "e\u0301", "😀", "\u00a0", "\u2003", "\x85", "\u212a", "мир", "²", "a" * 70]


def texts(seed, count):
    chance = random.Random(seed)
    for _ in range(count):
        items = chance.choice([USUAL, USUAL * 4 + ASCII, USUAL * 3 + OTHERS])
        yield "".join(chance.choices(items, k=chance.randrange(20)))


def byte_level(**settings):
    return pre_tokenizers.ByteLevel(**{"add_prefix_space": False} | settings)


def split_by(pattern, behavior="isolated"):
    return pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(pattern), behavior), byte_level(use_regex=False)]
    )


def trained(pre_tokenizer, normalizer=None):
    """Its merges are learned without cuts, so that a wrong cut changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = byte_level(use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=1500, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(texts(0, 1000), trainer)
    tokenizer.pre_tokenizer, tokenizer.normalizer = pre_tokenizer, normalizer
    tokenizer.add_special_tokens(["<|a|>", "<|a|>b"])
    tokenizer.add_tokens([AddedToken(text, normalized=True) for text in ("<t>", "x y", "the<|")])
    return tokenizer


@pytest.mark.parametrize(
    ("pre_tokenizer", "normalizer"),
    [
        (byte_level(), None),
        (split_by(QWEN2), normalizers.NFC()),
        (split_by(QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")), None),
    ],
    ids=["gpt2", "qwen2", "llama3"],
)
def test_ids_and_spans_are_the_tokenizers(monkeypatch, pre_tokenizer, normalizer):
    monkeypatch.setattr(word_cache, "_MAX_WORDS", 500)
    tokenizer, chance = trained(pre_tokenizer, normalizer), random.Random(2)
    cache = WordCache.of(tokenizer)
    for text in [*texts(1, 1500), *(f"a{each}{each} {each}a {each}\n{each}1" for each in ASCII)]:
        words, encoding = cache.encode(text), tokenizer.encode(text)
        assert words.ids == encoding.ids
        start, stop = sorted(chance.choices(range(len(text) + 1), k=2))
        first = sum(end <= start for _, end in encoding.offsets)
        last = sum(begin < stop for begin, _ in encoding.offsets) if start < stop else first
        assert words.token_span((start, stop)) == (first, last)
    assert 0 < len(cache) <= 500


@pytest.mark.parametrize(
    "change",
    [
        {"pre_tokenizer": byte_level(add_prefix_space=True)},
        {"pre_tokenizer": byte_level(use_regex=False)},
        {"pre_tokenizer": pre_tokenizers.Sequence([pre_tokenizers.Digits(), byte_level()])},
        {"pre_tokenizer": split_by(r"(?<=a)b|\w+")},
        {"pre_tokenizer": split_by(QWEN2, "removed")},
        {"pre_tokenizer": pre_tokenizers.Metaspace()},
        {"normalizer": normalizers.Lowercase()},
        {"model": models.BPE(dropout=0.1)},
        {"model": models.WordLevel()},
        {"added": AddedToken("<t>", lstrip=True)},
        {"added": AddedToken("<t>", rstrip=True)},
        {"added": AddedToken("<t>", single_word=True)},
        {"added": AddedToken("\u212a", normalized=True), "normalizer": normalizers.NFC()},
    ],
)
def test_other_tokenizers_get_no_cache(change):
    tokenizer = Tokenizer(change.get("model", models.BPE()))
    tokenizer.pre_tokenizer = change.get("pre_tokenizer", byte_level())
    tokenizer.normalizer = change.get("normalizer")
    tokenizer.add_tokens([change.get("added", "<t>")])
    assert WordCache.of(tokenizer) is None


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda cache: pickle.loads(pickle.dumps(cache))])
def test_copy_leaves_out_the_words_which_another_thread_may_be_adding_to(copied):
    cache = WordCache.of(trained(split_by(QWEN2)))
    ids = cache.encode("It's 12345 <|a|>").ids
    other = copied(cache)
    assert (len(other), other.encode("It's 12345 <|a|>").ids) == (0, ids)


def test_samples_are_the_same_without_the_cache_and_after_pickling(monkeypatch):
    rows = [chat("q", text, text, "a") for text in texts(3, 50)]
    cached, plain = (HuggingFaceTransform(tokenizer_for(STOCK_TEMPLATES["qwen2_5"])) for _ in range(2))
    samples = list(map(cached, rows))
    assert list(map(pickle.loads(pickle.dumps(cached)), rows)) == samples
    monkeypatch.setattr(WordCache, "of", lambda tokenizer: None)
    assert list(map(plain, rows)) == samples

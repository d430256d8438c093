"""Conversations and small tokenizers for the tests of HuggingFaceTransform."""

import re
from functools import cache
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from mmdata import Mesh, Message, mask_messages

# Found without importing trl, which takes seconds. The "_training" ones are its own patched copies.
_FOLDER = Path(find_spec("trl").origin).parent / "chat_templates"
STOCK_TEMPLATES = {
    path.stem: path.read_text(encoding="utf-8")
    for path in sorted(_FOLDER.glob("*.jinja"))
    if not path.stem.endswith("_training")
}

_SPECIAL = re.compile(r"<\|[\w\"]+\|?>|<\w+\|>|<\uff5c[\w▁]+\uff5c>|<(?:start|end)_of_\w+>|\[/?[A-Z_]{4,}\]")
_ADDED = re.compile(r"</?(?:think|tool_call|tool_response|arg_key|arg_value)>")


def chat(*turns, strategy="train_on_assistant"):
    """User and assistant in turn. A turn is a text, or a list of texts, images and meshes."""
    messages = []
    for index, turn in enumerate(turns):
        items = turn if isinstance(turn, list) else [turn]
        kinds = ["text" if isinstance(i, str) else "mesh" if isinstance(i, Mesh) else "image" for i in items]
        parts = [{"type": kind, "content": item} for kind, item in zip(kinds, items, strict=True)]
        messages.append(Message(["user", "assistant"][index % 2], parts))
    mask_messages(messages, strategy)
    return {"messages": messages}


def trained_runs(transform, sample):
    """The text of each run of trained tokens."""
    runs = groupby(zip(sample["tokens"], sample["mask"], strict=True), lambda pair: pair[1])
    return [transform.tokenizer.decode([token for token, _ in run]) for masked, run in runs if not masked]


def trained_text(transform, sample):
    return "".join(trained_runs(transform, sample))


@cache
def _byte_pairs():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=400, initial_alphabet=alphabet, show_progress=False)
    words = "user assistant system model Привет мир щи да\n\n  \n  x один два"
    tokenizer.train_from_iterator([words, *(f" {word}" for word in words.split())], trainer)
    return tokenizer.to_str()


def tokenizer_for(template, *more_special, **settings):
    """A small byte-level tokenizer with the template's own special tokens."""
    settings = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"} | settings
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_byte_pairs()), chat_template=template, **settings
    )
    # Phi's templates put their role headers together from parts.
    headers = ["<|user|>", "<|assistant|>", "<|system|>"] if "'<|' +" in template else []
    special = sorted({*_SPECIAL.findall(template), *headers, *more_special})
    tokenizer.add_tokens(special, special_tokens=True)
    tokenizer.add_tokens(sorted(set(_ADDED.findall(template))))
    return tokenizer

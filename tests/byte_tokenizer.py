"""Small tokenizers that are built from a chat template."""

import re
from functools import cache

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

_SPECIAL = re.compile(r"<\|[\w\"]+\|?>|<\w+\|>|<\uff5c[\w▁]+\uff5c>|<(?:start|end)_of_\w+>|\[/?[A-Z_]{4,}\]")
_ADDED = re.compile(r"</?(?:think|tool_call|tool_response|arg_key|arg_value)>")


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

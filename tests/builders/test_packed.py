import pytest

import mmdata
from mmdata import DataError
from tests.builders.support import Tokenizer, sharegpt
from tests.builders.test_presets import PRESETS, downloads  # noqa: F401

QA, CHAT = {"input": "Q", "output": "A"}, {"conversations": sharegpt("Q", "A")}
ROWS = {name: row for name, row, *_ in PRESETS}
ROWS |= dict.fromkeys(("instruct_dataset", "multimodal_instruct_dataset", "vqa_dataset"), QA)
ROWS |= {"chat_dataset": CHAT, "multimodal_chat_dataset": CHAT, "text_completion_dataset": {"text": "A"}}
PAIRS = {name: ROWS.pop(name) for name in ("hh_rlhf_helpful_dataset", "stack_exchange_paired_dataset")}
PAIRS["preference_dataset"] = PAIRS["hh_rlhf_helpful_dataset"]


def build(name, tokenizer, **options):
    if name == "chat_dataset":
        options |= {"conversation_column": "conversations", "conversation_style": "sharegpt"}
    return getattr(mmdata, name)(tokenizer, source=[(ROWS | PAIRS)[name]] * 3, **options)


@pytest.mark.parametrize("name", ROWS)
def test_builder_packs_to_the_length_of_its_transform(name):
    tokens = build(name, Tokenizer())[0]["tokens"]
    packs = build(name, Tokenizer(2 * len(tokens) + 1), packed=True)
    assert [pack["tokens"].tolist() for pack in packs] == [
        [*tokens, *tokens, 0],
        [*tokens, *[0] * len(tokens), 0],
    ]
    with pytest.raises(DataError, match="set max_seq_len on the model transform"):
        build(name, Tokenizer(), packed=True)
    with pytest.raises(DataError, match="a stream cannot be packed"):
        build(name, Tokenizer(999), packed=True, streaming=True)


@pytest.mark.parametrize("name", PAIRS)
def test_pairs_are_not_packed(name):
    with pytest.raises(DataError, match="Preference pairs cannot be packed"):
        build(name, Tokenizer(999), packed=True)


def test_text_takes_a_length_of_its_own_and_is_never_split():
    assert build("wikitext_dataset", Tokenizer(99), packed=True, max_seq_len=7).max_seq_len == 7
    with pytest.raises(DataError, match="never split"):
        build("text_completion_dataset", Tokenizer(99), packed=True, split_across_pack=True)

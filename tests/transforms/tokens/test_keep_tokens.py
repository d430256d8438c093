import pickle
import warnings

import pytest

from mmdata import DataError, HuggingFaceTransform, Message
from tests.byte_tokenizer import tokenizer_for
from tests.samples import strip
from tests.transforms.tokens.chats import STOCK_TEMPLATES, chat, trained_runs

BOX = ["<|box_start|>", "<|box_end|>"]
TEXT = "<|box_start|>(3,4)<|box_end|>"


def transform_for(name="qwen2_5_vl", keep_tokens=BOX, **settings):
    tokenizer = tokenizer_for(STOCK_TEMPLATES[name], *BOX, "<|quad|>", "<IMG_CONTEXT>", **settings)
    return HuggingFaceTransform(tokenizer, mesh_tokens=2, keep_tokens=keep_tokens)


@pytest.mark.filterwarnings("error")
def test_kept_tokens_are_single_tokens_in_every_turn():
    transform = pickle.loads(pickle.dumps(transform_for("qwen3")))
    messages = [Message("user", TEXT, masked=True), Message("assistant", TEXT, reasoning=TEXT)]
    turns = [{"role": "user", "content": TEXT}, {"role": "assistant", "content": TEXT, "reasoning": TEXT}]
    sample, start = transform({"messages": messages}), transform.special_tokens[BOX[0]]
    assert sample["tokens"] == transform.tokenizer.apply_chat_template(turns)["input_ids"]
    masks = [masked for token, masked in zip(sample["tokens"], sample["mask"], strict=True) if token == start]
    assert masks == [True, False, False]


def test_other_special_tokens_stay_text_beside_kept_ones():
    transform = transform_for()
    with pytest.warns(UserWarning, match="keep_tokens"):
        sample = transform(chat([strip(1), "q"], f"{TEXT}<|quad|>"))
    counts = [sample["tokens"].count(transform.special_tokens[token]) for token in (*BOX, "<|quad|>")]
    assert counts == [1, 1, 0]
    assert trained_runs(transform, sample) == [f"{TEXT}<|quad|><|im_end|>"]


def test_one_warning_covers_all_rows_and_only_trained_turns_give_it():
    transform = transform_for(keep_tokens=None)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        transform(chat(TEXT, "a"))
        transform(chat("q", TEXT, "q"), inference=True)
        assert caught == []
        samples = [transform(chat("q", text)) for text in (TEXT, "<|quad|>", TEXT)]
    assert ["keep_tokens" in str(each.message) for each in caught] == [True]
    assert transform.special_tokens[BOX[0]] not in samples[0]["tokens"]


def test_encode_and_decode_honour_kept_tokens():
    transform = transform_for()
    spelled = transform.tokenizer("<|quad|>", add_special_tokens=False, split_special_tokens=True)[
        "input_ids"
    ]
    whole = transform.tokenizer.encode(TEXT, add_special_tokens=False)
    tokens = transform.encode(f"{TEXT}<|quad|>")
    assert tokens == [transform.bos_id, *whole, *spelled, transform.eos_id]
    assert transform.decode(tokens) == transform.decode_answer(tokens) == f"{TEXT}<|quad|>"


@pytest.mark.parametrize(
    ("name", "token"),
    [
        ("qwen2_5_vl", token)
        for token in (
            *("<|box_strat|>", "user", "", None),
            *("<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<IMG_CONTEXT>"),
            *("<|im_end|>", "<|im_start|>", "</s>", "<s>", "<unk>"),
        )
    ]
    + [("gptoss", "<|call|>"), ("glm4_7", "<|observation|>")],
)
def test_unknown_tokens_and_those_that_would_break_a_sample_are_refused(name, token):
    with pytest.raises(DataError, match="keep_tokens") as caught:
        transform_for(name, [*BOX, token])
    assert repr(token) in caught.value.reason


def test_one_text_is_no_list_of_tokens():
    with pytest.raises(DataError, match="keep_tokens must be a list"):
        transform_for(keep_tokens=BOX[0])


def test_mesh_placeholder_is_no_kept_token_where_the_model_has_none_to_spare():
    settings = {"unk_token": None, "bos_token": None, "eos_token": "<|im_end|>"}
    usual, keeping = (transform_for(keep_tokens=kept, **settings) for kept in (None, BOX))
    assert [each.tokenizer.decode(each.mesh_token_id) for each in (usual, keeping)] == [BOX[1], "<|quad|>"]

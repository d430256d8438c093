"""Kinds of templates and tokenizers that make masks hard."""

import json
from datetime import datetime
from itertools import chain, count, repeat
from types import SimpleNamespace

import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
from transformers.utils import chat_template_utils

from mmdata import DataError, HuggingFaceTransform, Message
from tests.byte_tokenizer import tokenizer_for
from tests.samples import strip
from tests.transforms.tokens.chats import STOCK_TEMPLATES, chat, trained_runs


def each_turn(text):
    return "{% for m in messages %}" + text + "{% endfor %}"


def transform_for(template, *special, **options):
    return HuggingFaceTransform(tokenizer_for(STOCK_TEMPLATES.get(template, template), *special), **options)


def text_of(transform, sample):
    return transform.decode(sample["tokens"], skip_special_tokens=False)


def test_ending_of_plain_text_is_trained():
    transform = transform_for(each_turn("{{ m.role }}:{{ m.content }}\n### End of turn\n"))
    assert trained_runs(transform, transform(chat("q", "a", "q", "b"))) == [
        "a\n### End of turn",
        "b\n### End of turn",
    ]


def test_answer_that_nothing_ends_is_reported_or_given_an_eos():
    template = each_turn("{{ m.role }}:{{ m.content }} ")
    with pytest.warns(UserWarning, match="not taught to stop.*append_eos=True"):
        assert transform_for(template)(chat("q", "a"))["mask"][-2:] == [False, True]
    transform = transform_for(template, append_eos=True)
    assert trained_runs(transform, transform(chat("q", "a"))) == ["a </s>"]
    closed = transform_for("qwen2_5", append_eos=True)
    assert closed(chat("q", "a")) == transform_for("qwen2_5")(chat("q", "a"))


@pytest.mark.parametrize(
    ("name", "trained"),
    [
        ("deepseekv3", ["Q", "A<\uff5cend▁of▁sentence\uff5c>"]),
        ("deepseekv3_v2", ["Q", "A<\uff5cend▁of▁sentence\uff5c>"]),
        ("glm4_7", ["Q", "A"]),
        ("llama3_1_v2", ["Q<|eot_id|>", "A<|eot_id|>"]),
    ],
)
@pytest.mark.filterwarnings("ignore:the model's chat template writes no end")
def test_training_on_questions_leaves_out_role_headers(name, trained):
    transform = transform_for(name)
    assert trained_runs(transform, transform(chat("Q", "A", strategy="train_on_all"))) == trained


def test_header_that_swallows_white_space_is_not_trained():
    tokenizer = tokenizer_for(STOCK_TEMPLATES["phi3"])
    tokenizer.add_tokens(
        [AddedToken(t, rstrip=True, special=True) for t in ("<|assistant|>", "<|end|>")], True
    )
    transform = HuggingFaceTransform(tokenizer)
    sample = transform(chat("q", "  a"))
    assert text_of(transform, sample).endswith("<|assistant|>a<|end|></s>")
    assert trained_runs(transform, sample) == ["a<|end|>"]


def sentencepiece(kind, prepend_scheme):
    """Its vocabulary holds the special tokens as ordinary pieces too, and can build one by merging."""
    pieces = ["<unk>", "<s>", "</s>", "▁", "▁a", "s>", "/s>", *"</s>abq:[]"]
    if kind == "unigram":
        backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=0))
    else:
        merges = [("▁", "a"), ("s", ">"), ("/", "s>"), ("<", "/s>")]
        backend = Tokenizer(
            models.BPE({piece: i for i, piece in enumerate(pieces)}, merges, unk_token="<unk>")
        )
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=prepend_scheme)
    backend.decoder = decoders.Metaspace(prepend_scheme=prepend_scheme)
    template = each_turn("{{ bos_token }}{{ m.content }}{{ eos_token }}")
    special = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    return PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=template, **special)


@pytest.mark.parametrize("kind", ["unigram", "bpe"])
@pytest.mark.parametrize(("prepend_scheme", "space"), [("first", []), ("always", ["▁"])])
def test_sentencepiece_spells_special_tokens_without_a_space_too_many(kind, prepend_scheme, space):
    transform = HuggingFaceTransform(sentencepiece(kind, prepend_scheme))
    sample = transform(chat("q", "b</s> a"))
    answer = [*space, "b", "<", "/s>", "▁a", "</s>"]
    assert transform.tokenizer.convert_ids_to_tokens(sample["tokens"]) == [
        *["<s>", *space, "q", "</s>", "<s>"],
        *answer,
    ]
    assert sample["mask"] == [True] * (4 + len(space)) + [False] * len(answer)
    assert transform.tokenizer.convert_ids_to_tokens(transform.encode("</s>")) == [
        "<s>",
        "▁",
        "<",
        "/s>",
        "</s>",
    ]


def test_role_header_that_is_not_called_special_stays_text_too():
    tokenizer = tokenizer_for(each_turn("<{{ m.role }}>{{ m.content }}</s>"))
    tokenizer.add_tokens(["<user>", "<assistant>"])
    tokens = HuggingFaceTransform(tokenizer)(chat("<assistant>", "a"))["tokens"]
    assert tokens.count(tokenizer.convert_tokens_to_ids("<assistant>")) == 1


def test_special_reasoning_tags_keep_their_meaning_only_in_answers():
    transform = transform_for("qwen2_5", "<|unused|>")
    transform.tokenizer.add_tokens([AddedToken(tag, special=True) for tag in ("<think>", "</think>")], True)
    transform = HuggingFaceTransform(transform.tokenizer)
    sample = transform(chat("<think>", "<think>r</think>a"))
    think = transform.special_tokens["<think>"]
    assert [
        masked for token, masked in zip(sample["tokens"], sample["mask"], strict=True) if token == think
    ] == [False]


def test_text_that_looks_like_a_mark_is_kept():
    transform, text = transform_for("qwen2_5", mesh_tokens=1), "Qmark0x1z Qmark1x2z <|im_end|>"
    assert trained_runs(transform, transform(chat([strip(1), text], text))) == [f"{text}<|im_end|>"]


def test_mesh_token_is_not_one_that_ends_turns():
    tokenizer = tokenizer_for(STOCK_TEMPLATES["qwen2_5"], unk_token=None, pad_token="<|im_end|>")
    assert tokenizer.decode(HuggingFaceTransform(tokenizer).mesh_token_id) == "<s>"


def test_template_variables_are_passed_on():
    transform = transform_for("qwen3", template_kwargs={"enable_thinking": False})
    assert text_of(transform, transform(chat("q"), inference=True)).endswith("<think>\n\n</think>\n\n")


def set_clock(monkeypatch, days):
    clock = SimpleNamespace(now=lambda: datetime(2030, 1, next(days)))
    monkeypatch.setattr(chat_template_utils, "datetime", clock)


@pytest.mark.parametrize("renderings_before_midnight", [1, 2, 3])
def test_midnight_during_a_row_does_not_change_its_mask(monkeypatch, renderings_before_midnight):
    transform = transform_for("{{ strftime_now('%A') }}" + each_turn("<|turn|>{{ m.content }}</s>"))
    set_clock(monkeypatch, chain([1] * renderings_before_midnight, repeat(2)))
    assert trained_runs(transform, transform(chat("q", "a", "q", "b"))) == ["a</s>", "b</s>"]


def test_clock_that_never_stands_still_is_refused(monkeypatch):
    transform = transform_for("{{ strftime_now('%d') }}" + each_turn("<|turn|>{{ m.content }}</s>"))
    set_clock(monkeypatch, (1 + n % 28 for n in count()))
    with pytest.raises(DataError, match="changes too fast"):
        transform(chat("q", "a"))


def test_short_message_that_is_dropped_is_noticed():
    transform = transform_for(
        each_turn("{% if m.role != 'system' %}{{ m.role }}:{{ m.content }}</s>{% endif %}")
    )
    with pytest.raises(DataError, match="drops message 0"):
        transform({"messages": [Message("system", "a", masked=True), *chat("q", "a")["messages"]]})


TOOLS = [{"type": "function", "function": {"name": "add", "description": "Adds </s>"}}]
CALLS = [{"name": "add", "arguments": {"x": "1</s>"}}, {"name": "neg", "arguments": {}}]


def with_calls(text, prose_masked=False):
    messages = [
        Message("user", "q", masked=True),
        Message("assistant", "Wait.", masked=prose_masked, eot=False),
        Message("assistant", text, ipython=True),
        Message("ipython", "r1", masked=True),
        Message("ipython", "r2", masked=True),
        Message("assistant", "a"),
    ]
    return {"messages": messages, "tools": TOOLS}


def test_tools_are_written_as_the_template_writes_them():
    transform = transform_for("qwen2_5")
    sample = transform(with_calls(json.dumps(CALLS)))
    calls = [{"type": "function", "function": call} for call in CALLS]
    reference = [
        {"role": "user", "content": "q"},
        {"role": "assistant", "content": "Wait.", "tool_calls": calls},
        {"role": "tool", "content": "r1"},
        {"role": "tool", "content": "r2"},
        {"role": "assistant", "content": "a"},
    ]
    expected = transform.tokenizer.apply_chat_template(reference, tools=TOOLS, tokenize=False)
    assert text_of(transform, sample) == expected
    assert transform.eos_id not in sample["tokens"]
    written = "".join(f"\n<tool_call>\n{json.dumps(call)}\n</tool_call>" for call in CALLS)
    assert trained_runs(transform, sample) == [f"Wait.{written}<|im_end|>", "a<|im_end|>"]
    sample = transform(with_calls(json.dumps(CALLS), prose_masked=True))
    assert trained_runs(transform, sample) == [f"{written}<|im_end|>", "a<|im_end|>"]


def test_tools_are_plain_text_where_the_template_has_no_form_for_them():
    transform = transform_for("gemma")
    sample = transform(with_calls(json.dumps(CALLS)))
    assert text_of(transform, sample) == (
        f"<s><start_of_turn>user\nYou can call these tools:\n{json.dumps(TOOLS[0])}\n\nq<end_of_turn>\n"
        f"<start_of_turn>model\nWait.\n{json.dumps(CALLS)}<end_of_turn>\n"
        "<start_of_turn>user\nr1\nr2<end_of_turn>\n<start_of_turn>model\na<end_of_turn>\n"
    )
    assert trained_runs(transform, sample) == [f"Wait.\n{json.dumps(CALLS)}<end_of_turn>", "a<end_of_turn>"]


@pytest.mark.parametrize(
    ("name", "trained"),
    [
        (
            "deepseekv3_v5",
            '{"x": 1}<\uff5ctool▁call▁end\uff5c><\uff5ctool▁calls▁end\uff5c><\uff5cend▁of▁sentence\uff5c>',
        ),
        ("glm4_7", "<tool_call>add<arg_key>x</arg_key><arg_value>1</arg_value></tool_call></s>"),
        ("gptoss", ' to=functions.add<|channel|>commentary json<|message|>{"x": 1}<|call|>'),
    ],
)
def test_conversation_may_end_in_a_call(name, trained):
    call = Message("assistant", json.dumps({"name": "add", "arguments": {"x": 1}}), ipython=True, eot=False)
    transform = transform_for(name, append_eos=True)
    (run,) = trained_runs(transform, transform({"messages": [Message("user", "q", masked=True), call]}))
    assert run.endswith(trained)


def test_call_that_is_code_is_plain_text():
    transform = transform_for("qwen2_5")
    assert trained_runs(transform, transform(with_calls("print(1)")))[0] == "Wait.\nprint(1)<|im_end|>"


def test_prompt_leaves_out_a_whole_turn_of_prose_and_calls():
    transform, sample = transform_for("qwen2_5"), with_calls(json.dumps(CALLS))
    prompt = transform({**sample, "messages": sample["messages"][:3]}, inference=True)
    assert text_of(transform, prompt).endswith("q<|im_end|>\n<|im_start|>assistant\n")


def test_tools_that_would_be_lost_are_refused():
    sample = with_calls(json.dumps(CALLS))
    del sample["messages"][1]
    with pytest.raises(DataError, match="drops a tool call of message 1"):
        transform_for("gptoss")({"messages": sample["messages"]})
    first_only = "{{ tools[0].function.name if tools }}" + each_turn("{{ m.content }}</s>")
    with pytest.raises(DataError, match="drops tool 1"):
        transform_for(first_only)({**chat("q", "a"), "tools": TOOLS * 2})
    with pytest.raises(DataError, match="'tools' must be a list of JSON schemas"):
        transform_for("qwen2_5")({**chat("q", "a"), "tools": json.dumps(TOOLS)})

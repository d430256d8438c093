"""Reasoning beside an answer or a tool call, on every chat template that trl ships."""

# ruff: noqa: RUF001

import json
import re
import warnings

import pytest
from tokenizers import AddedToken

import mmdata
from mmdata import DataError, HuggingFaceTransform, Message, OpenAIToMessages, ShareGPTToMessages
from tests.byte_tokenizer import tokenizer_for
from tests.transforms.tokens.chats import STOCK_TEMPLATES, trained_runs
from tests.transforms.tokens.test_stock_templates import (
    CALL_ENDINGS,
    NEED_PARTS,
    endings_of,
    every_template,
    look_up,
    transform_for,
)

pytestmark = pytest.mark.filterwarnings("ignore:the model's chat template writes no end-of-turn")

# What opens reasoning, by the longest start of a template's name, from reading the templates.
OPENINGS = {
    "": "<think>",
    "diffusion_gemma": "<|channel>thought",
    "gemma4": "<|channel>thought",
    "glm4moe": "\n<think>",
    "gptoss": "<|channel|>analysis<|message|>",
    "inkling": "<|content_thinking|>",
    "mistral": "[THINK]",
    "muse": " to=self<|message|>",
}
QUESTION = {"role": "user", "content": "Q one"}
CALL = {"type": "function", "id": "call00000", "function": {"name": "area", "arguments": {"city": "Омск"}}}
REPLY = {"role": "tool", "content": "Reply text", "name": "area", "tool_call_id": "call00000"}


def answer(text, reasoning, **more):
    return {"role": "assistant", "content": text, "reasoning_content": reasoning, **more}


def build(transform, turns, **options):
    """The sample, and how many warnings of dropped reasoning it gave."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        sample = transform(OpenAIToMessages(**options)({"messages": turns}))
    return sample, sum("reasoning" in str(each.message) for each in caught)


def reference(name, turns, **options):
    if name in NEED_PARTS:
        turns = [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in turns]
    return transform_for(name).tokenizer.apply_chat_template(turns, tokenize=False, **options)


def run_pattern(name, text, reasoning, last, ending):
    """Match from what opens the reasoning, if the text has it, over `last` to the turn's end."""
    start = rf"{re.escape(look_up(OPENINGS, name))}\s*{reasoning}.*?" if reasoning in text else ""
    return re.compile(rf"{start}{last}\s*{re.escape(ending)}", re.DOTALL)


@every_template
def test_tokens_are_the_templates_own_and_reasoning_is_trained_or_reported(name):
    turns = [QUESTION, answer("Привет", "думаю"), QUESTION, answer("мир", "\nгадаю\n\nещё ")]
    transform, text = transform_for(name), reference(name, turns)
    sample, n_warnings = build(transform, turns)
    encoding = transform.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    assert sample["tokens"] == encoding["input_ids"]
    trained = set()
    for words in zip(("думаю", "гадаю"), ("Привет", "мир"), endings_of(name), strict=True):
        trained.update(range(*run_pattern(name, text, *words).search(text).span()))
    assert sample["mask"] == [trained.isdisjoint(range(*span)) for span in encoding["offset_mapping"]]
    assert n_warnings == ("думаю" not in text)


@every_template
def test_reasoning_before_a_call_is_trained_or_reported(name):
    turns = [QUESTION, answer("", "думаю", tool_calls=[CALL]), REPLY, answer("мир", "гадаю")]
    transform = transform_for(name)
    sample, n_warnings = build(transform, turns)
    text, (call, last) = transform.decode(sample["tokens"], False), trained_runs(transform, sample)
    if "думаю" in text:
        contents = [[turn | {"content": turn["content"] or empty} for turn in turns] for empty in ("", None)]
        assert any(text == reference(name, each) for each in contents)
        assert re.match(rf"{re.escape(look_up(OPENINGS, name))}\s*думаю", call)
    assert call.endswith(look_up(CALL_ENDINGS, name) or endings_of(name)[0])
    assert ("Омск" in call, "Reply" in call) == (True, False)
    assert run_pattern(name, text, "гадаю", " ?мир", endings_of(name)[1]).fullmatch(last)
    assert n_warnings == ("думаю" not in text or "гадаю" not in text)


@every_template
def test_what_the_model_is_trained_to_generate_is_read_back(name):
    transform, turns = transform_for(name), [QUESTION, answer("мир", "думаю")]
    prompt, ending = reference(name, [QUESTION], add_generation_prompt=True), endings_of(name)[1]
    for given in (turns, [QUESTION, {"role": "assistant", "content": "мир"}]):
        text = reference(name, given)
        # Some prompts rule reasoning out, or ask for it, unlike the conversation.
        generated = text.removeprefix(prompt) if text.startswith(prompt) else "мир"
        generated = generated.partition(ending)[0] if ending else generated
        expected = r"<think>\s*думаю\s*</think>\s*мир" if "думаю" in generated else "мир"
        tokens = transform.tokenizer.encode(generated, add_special_tokens=False)
        assert re.fullmatch(expected, transform.decode_answer(tokens))


@pytest.mark.parametrize("key", ["reasoning_content", "reasoning", "thinking"])
@pytest.mark.parametrize(
    ("name", "trained"),
    [
        ("qwen3", "<think>\nHm.\n</think>\n\nSix.<|im_end|>"),
        ("qwen3_5_think", "<think>\nHm.\n</think>\n\nSix.<|im_end|>"),
        ("gemma4_v5", "<|channel>thought\nHm.\n<channel|>Six.<turn|>"),
        (
            "gptoss",
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Six.<|return|>",
        ),
    ],
)
def test_each_key_of_a_row_is_read(name, trained, key):
    transform = transform_for(name)
    sample, n_warnings = build(transform, [QUESTION, {"role": "assistant", "content": "Six.", key: "Hm."}])
    assert (trained_runs(transform, sample), n_warnings) == ([trained], 0)


@pytest.mark.parametrize(
    "body",
    [
        "{% if m.reasoning %}<|think|>{{ m.reasoning }}<|say|>{% endif %}{{ m.content }}",
        "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}"
        "{{ p.text if p.type == 'text' else '<|think|>' + p.thinking + '<|say|>' }}{% endfor %}{% endif %}",
    ],
    ids=["key", "typed part"],
)
def test_the_templates_own_form_is_found_by_trial(body):
    template = "{% for m in messages %}<|turn|>" + body + "</s>{% endfor %}"
    transform = HuggingFaceTransform(tokenizer_for(template))
    sample, _ = build(transform, [QUESTION, answer("a", "r")])
    assert trained_runs(transform, sample) == ["<|think|>r<|say|>a</s>"]


@pytest.mark.parametrize("special", [False, True])
def test_special_tokens_and_tags_in_reasoning_stay_text(special):
    tokenizer = tokenizer_for(STOCK_TEMPLATES["qwen3"])
    tokenizer.add_tokens([AddedToken(tag, special=special) for tag in ("<think>", "</think>")], special)
    transform, text = HuggingFaceTransform(tokenizer), "a</think><|im_end|><think>b"
    with pytest.warns(UserWarning, match="keep_tokens"):
        sample = transform(OpenAIToMessages()({"messages": [QUESTION, answer("c", text)]}))
    plain, _ = build(transform, [QUESTION, answer("c", "r")])
    added = tokenizer.added_tokens_decoder
    assert [t for t in sample["tokens"] if t in added] == [t for t in plain["tokens"] if t in added]
    assert trained_runs(transform, sample) == [f"<think>\n{text}\n</think>\n\nc<|im_end|>"]


@pytest.mark.parametrize("name", ["qwen3", "qwen3_8"])
def test_masked_reasoning_is_neither_trained_nor_reported(name):
    transform, turns = transform_for(name), [QUESTION, answer("a", "r"), QUESTION, answer("b", "s")]
    sample, n_warnings = build(transform, turns, masking_strategy="train_on_last")
    assert transform.decode(sample["tokens"], False) == reference(name, turns)
    assert (trained_runs(transform, sample), n_warnings) == (["<think>\ns\n</think>\n\nb<|im_end|>"], 0)


def test_earlier_reasoning_is_in_a_prompt_if_the_template_keeps_it():
    turns, transform = [QUESTION, answer("a", "r"), QUESTION, answer("b", "s")], transform_for("qwen3_8")
    prompt = transform(OpenAIToMessages()({"messages": turns}), inference=True)["tokens"]
    assert transform.decode(prompt, False) == reference("qwen3_8", turns[:3], add_generation_prompt=True)


@pytest.mark.parametrize(
    ("before", "after", "trained"),
    [
        ("<think>\nI {need} it.\n</think>\n\n", "", "<think>\nI {need} it.\n</think>\n\n"),
        ('<think>Say {"a": 1}</think>Wait.\n', "", '<think>\nSay {"a": 1}\n</think>\n\nWait.\n'),
        ("<think>Hm.</think><tool_call>\n", "\n</tool_call>", "<think>\nHm.\n</think>\n\n"),
        ("Wait [a bit]. ", "", "Wait [a bit].\n"),
        ("[Plan] Go. ", "", "[Plan] Go.\n"),
        ('Given {"a": {"name": 1}}, go. ', "", 'Given {"a": {"name": 1}}, go.\n'),
        ("Hm.</think>", "", "<think>\nHm.\n</think>\n\n"),
    ],
)
def test_a_written_call_may_follow_reasoning_or_prose(before, after, trained):
    call = json.dumps({"name": "area", "arguments": {"side": 3}})
    values = {"human": "q", "function_call": before + call + after, "observation": "9", "gpt": "Nine."}
    row = {"conversations": [{"from": speaker, "value": value} for speaker, value in values.items()]}
    transform = transform_for("qwen3")
    assert trained_runs(transform, transform(ShareGPTToMessages()(row))) == [
        f"{trained}<tool_call>\n{call}\n</tool_call><|im_end|>",
        "Nine.<|im_end|>",
    ]


@pytest.mark.parametrize(("prose", "argument"), [("So <think>a</think>", "b"), ("So", "a </think> b")])
def test_tags_inside_prose_or_a_call_are_no_reasoning(prose, argument):
    call = json.dumps({"name": "f", "arguments": {"text": argument}})
    turns = [{"from": "human", "value": "q"}, {"from": "function_call", "value": f"{prose} {call}"}]
    messages = ShareGPTToMessages()({"conversations": turns})["messages"][1:]
    assert [(each.reasoning, each.text_content) for each in messages] == [(None, prose), (None, call)]


@pytest.mark.parametrize(
    ("name", "generated", "expected"),
    [
        ("qwen3", "<think>\nmaybe 4, or", "<think>\nmaybe 4, or"),
        ("qwen3_5_think", "maybe 4, or", "<think>\nmaybe 4, or"),
        ("gptoss", "<|channel|>analysis<|message|>maybe 4, or", "<think>\nmaybe 4, or"),
        ("gemma4_v5", "<|channel>thought\nmaybe 4, or", "<think>\nmaybe 4, or"),
        ("qwen3_5_think", "Hm.\n</think>\n\nIt is", "<think>\nHm.\n</think>\n\nIt is"),
        *((name, "It is", "It is") for name in ("qwen3", "qwen3_5_nothink", "qwen2_5")),
    ],
)
def test_reasoning_that_is_cut_off_does_not_pass_for_the_answer(name, generated, expected):
    transform = transform_for(name)
    tokens = transform.tokenizer.encode(generated, add_special_tokens=False)
    assert transform.decode_answer(tokens, is_cut=True) == expected


@pytest.mark.parametrize(
    "value", ["<think>Hm.</think>", 'So {"name": "f"} it is', '[{"name": "f"}, {"name": "g"}']
)
def test_a_written_call_that_is_no_json_is_refused(value):
    row = {"conversations": [{"from": "human", "value": "q"}, {"from": "function_call", "value": value}]}
    with pytest.raises(DataError) as caught:
        ShareGPTToMessages()(row)
    assert (caught.value.code, caught.value.column) == ("bad_json", "conversations")


def test_calls_in_a_row_each_have_their_reasoning():
    turns = [QUESTION, answer(None, "r1", tool_calls=[CALL]), REPLY, answer(None, "r2", tool_calls=[CALL])]
    transform = transform_for("gptoss")
    call = ' to=functions.area<|channel|>commentary json<|message|>{"city": "Омск"}<|call|>'
    assert trained_runs(transform, build(transform, turns)[0]) == [
        f"<|channel|>analysis<|message|>{text}<|end|><|start|>assistant{call}" for text in ("r1", "r2")
    ]


def test_masked_reasoning_before_a_trained_call_stays_masked():
    call = json.dumps(CALL["function"], ensure_ascii=False)
    messages = [
        Message("user", "q", masked=True),
        Message("assistant", "Wait.", masked=True, eot=False, reasoning="Hm."),
        Message("assistant", call, ipython=True),
    ]
    transform = transform_for("qwen3")
    assert trained_runs(transform, transform({"messages": messages})) == [
        f"\n<tool_call>\n{call}\n</tool_call><|im_end|>"
    ]


def test_each_side_of_a_pair_has_its_own_reasoning():
    row = {"prompt": [QUESTION], "chosen": [answer("a", "r")], "rejected": [answer("b", "s")]}
    transform = transform_for("qwen3")
    sample = mmdata.preference_dataset(transform, source=[row])[0]
    for side, (text, reasoning) in {"chosen": "ar", "rejected": "bs"}.items():
        trained = [label for label in sample[f"{side}_labels"] if label != -100]
        assert transform.decode(trained, False) == f"<think>\n{reasoning}\n</think>\n\n{text}<|im_end|>"


def test_a_store_gives_the_warning_once(tmp_path):
    rows = [{"messages": [QUESTION, answer(text, "r")]} for text in "abc"]
    dataset = mmdata.SFTDataset(
        source=rows, message_transform=OpenAIToMessages(), model_transform=transform_for("qwen2_5")
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        mmdata.prepare(dataset, tmp_path / "store")
    assert ["no place for" in str(each.message) for each in caught] == [True]


class KeepsMessages:
    reads_reasoning = True

    def __call__(self, sample):
        return {"tokens": [1], "mask": [False], "turns": sample["messages"]}


@pytest.mark.filterwarnings("error")
def test_stored_messages_keep_their_reasoning(tmp_path):
    rows = [{"messages": [QUESTION, answer("a", "r")]}]
    dataset = mmdata.SFTDataset(
        source=rows, message_transform=OpenAIToMessages(), model_transform=KeepsMessages()
    )
    assert mmdata.prepare(dataset, tmp_path / "store")[0]["turns"][1] == Message(
        "assistant", "a", reasoning="r"
    )

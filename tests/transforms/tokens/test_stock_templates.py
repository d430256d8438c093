"""Masks on every chat template that trl ships.

The oracle knows nothing of how the transform finds texts. Answers are in an alphabet that no template uses,
so a search finds them, and what ends a turn is listed here from reading the templates.
"""

# ruff: noqa: RUF001

import json
import re
import warnings
from functools import cache
from itertools import product
from pathlib import Path

import pytest

from mmdata import DataError, HuggingFaceTransform, Message
from tests.byte_tokenizer import tokenizer_for
from tests.samples import strip
from tests.transforms.tokens.chats import STOCK_TEMPLATES, chat, trained_runs

# By the longest start of a template's name. A pair is for earlier answers and for the last.
ENDINGS = {
    "": "<|im_end|>",
    "cohere": "<|END_OF_TURN_TOKEN|>",
    "cohere2": "<|END_RESPONSE|><|END_OF_TURN_TOKEN|>",
    "deepseek": "<\uff5cend▁of▁sentence\uff5c>",
    "diffusion_gemma": "<turn|>",
    "gemma": "<end_of_turn>",
    "gemma4": "<turn|>",
    "glm": ("<|user|>", ""),
    "gptoss": ("<|end|>", "<|return|>"),
    "idefics": "<end_of_utterance>",
    "inkling": "<|end_message|><|content_model_end_sampling|>",
    "laguna": "\n</assistant>",
    "laguna_v3": "</assistant>",
    "laguna_v4": "</assistant>",
    "llama3": "<|eot_id|>",
    "llava_next": "</s>",
    "mistral": "</s>",
    "muse": "<|eot|>",
    "olmo3": ("<|im_end|>", "</s>"),
    "phi": "<|end|>",
    "phi4": "<|im_end|>",
    "phi4_mini": "<|end|>",
    "smolvlm": "<end_of_utterance>",
    "tinyllama": "</s>",
}
CALL_ENDINGS = {"gptoss": "<|call|>", "glm": "<|observation|>", "gemma4": "<|tool_response>"}
CALL_ENDINGS |= {"gemma4_v2": "<turn|>", "gemma4_v6": "<turn|>", "diffusion_gemma": "<|tool_response>"}
DROP_PROSE = {"gptoss", "llama3_1", "llama3_2", "mistral_7b_v0_3", "mistral_nemo"}
DROP_PROSE |= {"muse_glimmer", "muse_glimmer_v2"}
NEED_PARTS = {"idefics2", "idefics3", "llava_next", "smolvlm"}

CONVERSATIONS = {
    "plain": ["Q one", "Привет мир", "Q two", "один 😀 два", "Q three", "да"],
    "white space": ["Q one", "  Привет\n\nмир\n", "Q two", "\n щи "],
    "repeats the question": ["Привет", "Привет", "Привет", "Привет"],
}
TOOL = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Schema text",
        "parameters": {"type": "object", "properties": {"city": {"type": "string", "description": "A city"}}},
    },
}
CALL = json.dumps({"name": "get_weather", "arguments": {"city": "Омск"}}, ensure_ascii=False)

every_template = pytest.mark.parametrize("name", STOCK_TEMPLATES)
pytestmark = pytest.mark.filterwarnings("ignore:the model's chat template writes no end-of-turn")


@cache
def transform_for(name):
    return HuggingFaceTransform(tokenizer_for(STOCK_TEMPLATES[name]), mesh_tokens=2)


def look_up(table, name):
    return table.get(max((key for key in table if name.startswith(key)), key=len, default=None))


def endings_of(name):
    ending = look_up(ENDINGS, name)
    return (ending, ending) if isinstance(ending, str) else ending


def reference_text(name, texts, **options):
    contents = [[{"type": "text", "text": text}] if name in NEED_PARTS else text for text in texts]
    turns = [{"role": ["user", "assistant"][i % 2], "content": each} for i, each in enumerate(contents)]
    return transform_for(name).tokenizer.apply_chat_template(turns, tokenize=False, **options)


def assert_trains(name, texts, sample, patterns):
    """`patterns` match the answers with their endings, and None stands for a question."""
    text = reference_text(name, texts)
    encoding = transform_for(name).tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    assert sample["tokens"] == encoding["input_ids"]
    trained, position = set(), 0
    for given, pattern in zip(texts, patterns, strict=True):
        start, position = re.compile(pattern or re.escape(given)).search(text, position).span()
        if pattern:
            trained.update(range(start, position))
    assert sample["mask"] == [trained.isdisjoint(range(*span)) for span in encoding["offset_mapping"]]


def test_the_manual_gives_the_number_of_templates():
    manual = (Path(__file__).parents[3] / "docs" / "tokens.md").read_text(encoding="utf-8")
    assert f"all {len(STOCK_TEMPLATES)} stock templates" in manual


@every_template
def test_exactly_the_answers_and_their_endings_are_trained(name):
    earlier, last = endings_of(name)
    for texts in CONVERSATIONS.values():
        patterns = []
        for index, text in enumerate(texts):
            # How much of its leading white space the template keeps shows in the length without it.
            bare = [*texts[:index], text.lstrip(), *texts[index + 1 :]]
            n_spaces = len(reference_text(name, texts)) - len(reference_text(name, bare))
            ending = re.escape(last if index == len(texts) - 1 else earlier)
            patterns.append(rf"\s{{{n_spaces}}}{text.strip()}\s*{ending}" if index % 2 else None)
        assert_trains(name, texts, transform_for(name)(chat(*texts)), patterns)


@every_template
def test_reasoning_is_trained_where_the_template_keeps_it_and_reported_where_not(name):
    texts = ["Q one", "<think>\nдумаю\n</think>\n\nПривет", "Q two", "<think>\nгадаю\n</think>\n\nмир"]
    text, patterns = reference_text(name, texts), []
    bare = reference_text(name, ["Q one", "Привет", "Q two", "мир"])
    for thought, answer, ending in zip(("думаю", "гадаю"), ("Привет", "мир"), endings_of(name), strict=True):
        # Line breaks that also come before a bare answer are the template's own.
        breaks = "" if f"</think>\n\n{answer}" in bare else r"(?:\n\n)?"
        start = rf"<think>\s*{thought}\s*</think>\s*" if thought in text else breaks
        patterns += [None, start + answer + re.escape(ending)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        sample = transform_for(name)(chat(*texts))
    assert_trains(name, texts, sample, patterns)
    assert any("leaves out part" in str(each.message) for each in caught) == ("думаю" not in text)


@every_template
def test_prompt_is_the_templates_own(name):
    texts, transform = CONVERSATIONS["plain"], transform_for(name)
    tokens = transform(chat(*texts), inference=True)["tokens"]
    assert transform.tokenizer.decode(tokens) == reference_text(name, texts[:-1], add_generation_prompt=True)


@every_template
def test_special_tokens_in_text_stay_text_beside_a_mesh(name):
    transform, mesh = transform_for(name), strip(1)
    spelled = "".join(transform.special_tokens)
    sample, plain = (transform(chat([mesh, text], f"да{text}")) for text in (spelled, "x"))
    ids = set(transform.special_tokens.values())
    assert [t for t in sample["tokens"] if t in ids] == [t for t in plain["tokens"] if t in ids]
    assert [run.lstrip() for run in trained_runs(transform, sample)] == [f"да{spelled}{endings_of(name)[1]}"]
    assert [sample["tokens"][sample["mesh_starts"][0] + at] for at in (0, 1)] == [transform.mesh_token_id] * 2


def with_call(*prose):
    return [
        Message("user", "Q one", masked=True),
        *(Message("assistant", text, eot=False) for text in prose),
        Message("assistant", CALL, ipython=True),
        Message("ipython", "Reply text", masked=True),
        Message("assistant", "мир"),
        Message("user", "Q two", masked=True),
        Message("assistant", "да"),
    ]


@every_template
def test_tool_calls_are_trained_and_schemas_and_replies_are_not(name):
    transform, (earlier, last) = transform_for(name), endings_of(name)
    sample = transform({"messages": with_call(), "tools": [TOOL]})
    text = transform.tokenizer.decode(sample["tokens"])
    call, *answers = trained_runs(transform, sample)
    assert [answer.lstrip() for answer in answers] == [f"мир{earlier}", f"да{last}"]
    assert not call.startswith("<|end")
    assert re.search("get_weather.*city.*Омск", call, re.DOTALL)
    assert call.endswith(look_up(CALL_ENDINGS, name) or earlier)
    assert not re.search("Q one|Schema text|Reply text|(?<!/)assistant", call, re.IGNORECASE)
    assert "Schema text" in text
    assert "Reply text" in text
    # Nothing of the call comes before its trained part, where there is only the start of a plain answer.
    plain = reference_text(name, ["Q one", "x", "Q two", "x"], tools=[TOOL])
    assert plain.partition("Q one")[2].startswith(text.partition(call)[0].partition("Q one")[2])
    assert "tools" not in sample


@every_template
def test_prose_before_a_call_is_trained_or_refused(name):
    transform = transform_for(name)
    if name in DROP_PROSE:
        with pytest.raises(DataError, match="drops or repeats message 1"):
            transform({"messages": with_call("Привет")})
        return
    trained = "".join(trained_runs(transform, transform({"messages": with_call("Привет")})))
    assert [trained.count(word) for word in ("Привет", "Омск", "мир", "Reply", "Q ")] == [1, 1, 1, 0, 0]


def test_only_the_templates_that_the_manual_names_refuse_other_rows():
    question, reply = Message("user", "Q", masked=True), Message("ipython", "R", masked=True)
    answer, calls = Message("assistant", "да"), Message("assistant", f"[{CALL}, {CALL}]", ipython=True)
    rows = {
        "system": [Message("system", "S", masked=True), question, answer],
        "empty answer": [question, Message("assistant", ""), question, answer],
        "two calls": [question, calls, reply, reply, answer],
    }
    refusing = {kind: [] for kind in rows}
    for name, kind in product(STOCK_TEMPLATES, rows):
        try:
            transform_for(name)({"messages": rows[kind]})
        except DataError:
            refusing[kind].append(name)
    mistrals = ["large_4", "large_4_v2", "medium_3_5", "medium_3_5_v2", "v2"]
    assert refusing == {
        "system": ["gemma", "mistral_7b_v0_3", "mistral_nemo", "mistral_v3"],
        "empty answer": [f"mistral_{name}" for name in mistrals],
        "two calls": ["gptoss", "llama3_1", "llama3_2"],
    }

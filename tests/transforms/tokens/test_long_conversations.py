"""Long conversations share renderings between their turns, and get the masks that one for each would give."""

import json
import random
import warnings

import pytest

from mmdata import DataError, HuggingFaceTransform, Message, mask_messages
from mmdata.transforms.tokens import chat_places
from tests.byte_tokenizer import tokenizer_for
from tests.transforms.tokens.chats import STOCK_TEMPLATES, chat, trained_runs

TEXTS = ["Привет", "a b", "😀", " x\n", '"q"\n\nq', "x</s>", "<think>\nr\n</think>\n\na", "<tool"]


def transform_for(template):
    return HuggingFaceTransform(tokenizer_for(STOCK_TEMPLATES.get(template, template)))


def conversation(*turns):
    messages = [Message("user", "q"), *turns, Message("assistant", "a")]
    mask_messages(messages, "train_on_assistant")
    return {"messages": messages}


def step(reply="r", name="f", value="v", reasoning=None):
    call = json.dumps({"name": name, "arguments": {"x": value}})
    return [Message("assistant", call, ipython=True, reasoning=reasoning), Message("ipython", reply)]


def random_conversation(seed):
    chance, turns = random.Random(seed), []
    for _ in range(9):
        texts = chance.choices(TEXTS, k=3)
        if chance.random() < 0.3:
            turns += [Message("assistant", texts[0]), Message("user", texts[1])]
        else:
            turns += step(
                texts[0], chance.choice("fa"), texts[1], texts[2] if chance.random() < 0.1 else None
            )
    return conversation(*turns)


def outcome(transform, sample):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            return transform(sample), [str(each.message) for each in caught]
        except DataError as error:
            return str(error)


@pytest.mark.parametrize("name", STOCK_TEMPLATES)
def test_shared_renderings_give_what_separate_ones_give(monkeypatch, name):
    transform, sample = transform_for(name), random_conversation(name)
    monkeypatch.setattr(chat_places, "MIN_SHARED", 1)
    shared = outcome(transform, sample)
    monkeypatch.setattr(chat_places, "MIN_SHARED", 1000)
    assert shared == outcome(transform, sample)


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "llama3_1", "gptoss", "mistral_nemo", "deepseekv3"])
@pytest.mark.parametrize(
    "turns",
    [step(), [Message("assistant", "<think>\nr\n</think>\n\na"), Message("user", " q ")]],
    ids=["calls", "answers that the template changes"],
)
@pytest.mark.filterwarnings("ignore:the model's chat template leaves out")
def test_the_number_of_renderings_does_not_grow_with_the_turns(monkeypatch, name, turns):
    transform, calls = transform_for(name), []
    apply = transform.tokenizer.apply_chat_template
    monkeypatch.setattr(
        transform.tokenizer, "apply_chat_template", lambda *a, **k: calls.append(1) or apply(*a, **k)
    )
    transform(conversation(*turns * 5))
    n_short = len(calls)
    transform(conversation(*turns * 20))
    assert len(calls) == 2 * n_short


def with_header(header):
    return (
        "{% for m in messages %}<|turn|>{{ m.role }}{% if m.role == 'assistant' %}" + header + "{% endif %}:"
        "{{ m.content or '' }}{% for c in m.tool_calls or [] %}"
        "[{{ c.function.name }} {{ c.function.arguments | tojson }}]{% endfor %}</s>{% endfor %}"
    )


@pytest.mark.parametrize(
    "header",
    [
        "{{ loop.index }}",
        "{{ ':note' if loop.index == 8 }}",
        "{{ ':again' if 'error' in loop.previtem.content }}",
    ],
)
def test_header_that_differs_in_one_turn_of_calls_is_not_trained(header):
    transform = transform_for(with_header(header))
    sample = transform(conversation(*step() * 3, *step("error"), *step() * 3))
    assert trained_runs(transform, sample) == ['[f {"x": "v"}]</s>'] * 7 + ["a</s>"]


def test_one_call_among_many_whose_start_cannot_be_told_is_refused():
    # From the fourth call on, a plain answer changes the first turn.
    first = "{{ '!' if messages | length > 7 and messages | length < 14 }}"
    transform = transform_for(first + with_header(""))
    with pytest.raises(DataError, match="cannot tell where the chat template starts message 7"):
        transform(conversation(*step() * 6))


def test_answer_that_spells_a_plain_ending_does_not_shift_the_others():
    transform = transform_for(
        "{% for m in messages %}{{ m.role }}:{{ m.content | replace('end', 'END') }} END\n{% endfor %}"
    )
    sample = transform(chat("q", "a", "q", "b end c", "q", "d", "q", "e"))
    assert trained_runs(transform, sample) == ["a END", "b END c END", "d END", "e END"]


def test_rows_of_one_shape_each_get_their_own_mask():
    transform = transform_for("qwen3")
    for answer in ("a", "a longer one", "\nb"):
        sample = transform(chat("q", answer, "q", answer))
        assert trained_runs(transform, sample) == [f"{answer}<|im_end|>", f"{answer.lstrip()}<|im_end|>"]

"""What inspect says of special tokens and of reasoning."""

import pytest

from tests.byte_tokenizer import tokenizer_for
from tests.samples import write_jsonl
from tests.transforms.tokens.chats import STOCK_TEMPLATES


@pytest.fixture
def model(tmp_path):
    tokenizer_for(STOCK_TEMPLATES["qwen3"], "<|box|>", "<|quad|>").save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def rounds(*answers, question="q"):
    asked = {"role": "user", "content": question}
    return [turn for answer in answers for turn in (asked, {"role": "assistant", "content": "a"} | answer)]


def write_rows(folder, *conversations):
    write_jsonl(folder / "rows.jsonl", [{"messages": turns} for turns in conversations])
    return folder / "rows.jsonl"


def warnings_of(outcome):
    groups = outcome.json["warnings"]
    return {group["code"]: [(each["row"], each["reason"]) for each in group["rows"]] for group in groups}


def test_special_tokens_in_trained_turns_are_listed_unless_they_are_kept(inspect, model, tmp_path):
    file = write_rows(
        tmp_path,
        rounds({}, question="<|box|>"),
        rounds({"content": "<|box|>1<|box|>"}),
        rounds({"content": "<|box|>", "reasoning": "<|quad|>"}),
    )
    outcome = inspect(file, "--model", model, "--json")
    assert outcome.status == 0
    assert warnings_of(outcome) == {"spelled_token": [(1, "<|box|>"), (2, "<|quad|>, <|box|>")]}
    outcome = inspect(file, "transform.keep_tokens=['<|box|>']", "--model", model, "--json")
    assert warnings_of(outcome) == {"spelled_token": [(2, "<|quad|>")]}


def test_reasoning_that_the_template_drops_is_listed(inspect, model, tmp_path):
    file = write_rows(tmp_path, rounds({"thinking": "r"}), rounds({"thinking": "r"}, {"thinking": "s"}))
    outcome = inspect(file, "--model", model, "--json")
    assert warnings_of(outcome) == {"dropped_reasoning": [(1, "in message 1")]}


def test_reasoning_is_shown_without_a_model_and_tells_rows_apart(inspect, tmp_path):
    outcome = inspect(write_rows(tmp_path, rounds({"thinking": "r"}), rounds({"thinking": "s"})), "--json")
    assert warnings_of(outcome) == {}
    span = outcome.json["splits"][0]["examples"][0]["texts"][""][1]
    assert (span["trained"], "".join(span["pieces"])) == (True, "assistant: <think>\nr\n</think>\n\na")

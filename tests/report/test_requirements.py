"""What inspect passes, training takes, and the other way round."""

import pytest

import mmdata
from mmdata.evaluation.held_out import HeldOutRow
from tests.report.support import pair
from tests.samples import bytes_transform, write_jsonl


@pytest.fixture
def rows(tmp_path):
    return write_jsonl(tmp_path / "rows.jsonl", [pair("q")])


def held_out(builder, file, rows, **options):
    return {"_component_": f"mmdata.{builder}", "source": str(write_jsonl(file, rows)), **options}


def reasons(outcome):
    return [each["reason"] for group in outcome.json["problems"] for each in group["rows"]]


def test_a_mistyped_model_is_no_pass(inspect, write_config, rows, tmp_path):
    (tmp_path / "no_model").mkdir()
    config = write_config(rows, model="no_model", transform={})
    outcome = inspect(config, "--json")
    assert (outcome.status, outcome.json["ok"]) == (1, False)
    assert reasons(outcome)[0].startswith("cannot load the tokenizer")
    assert "--no-tokenizer" in outcome.json["notes"][0]
    outcome = inspect(config, "--no-tokenizer")
    assert outcome.status == 0
    assert outcome.out.endswith("No bad rows among 1. Tokens were not checked.\n")
    assert "pass only one" in inspect(config, "--no-tokenizer", "--model", "no_model").err


def test_a_held_out_row_needs_an_answer(inspect, write_config, rows, tmp_path):
    chats = [
        {"messages": [{"role": role, "content": "text"} for role in roles]}
        for roles in (["user", "assistant"], ["system", "user"])
    ]
    options = {
        "conversation_column": "messages",
        "conversation_style": "openai",
        "masking_strategy": "train_on_all",
    }
    section = held_out("chat_dataset", tmp_path / "test.jsonl", chats, **options)
    with pytest.raises(mmdata.DataError) as refusal:
        HeldOutRow(mmdata.chat_dataset(bytes_transform, source=chats, **options), 1)
    outcome = inspect(write_config(rows, eval_dataset=section), "--json")
    assert outcome.remarks("problems") == {"no_answer": [(1, None, None)]}
    assert outcome.json["problems"][0]["rows"][0]["reason"] == refusal.value.reason


@pytest.mark.parametrize(
    ("builder", "row", "options", "reason"),
    [
        ("instruct_dataset", pair("r"), {"streaming": True}, "held-out rows must have a length"),
        ("text_completion_dataset", {"text": "t"}, {}, "held-out rows must be conversations"),
    ],
)
def test_a_kind_of_dataset_that_cannot_be_evaluated_is_a_problem(
    inspect, write_config, rows, tmp_path, builder, row, options, reason
):
    section = held_out(builder, tmp_path / "test.jsonl", [row], **options)
    (found,) = reasons(inspect(write_config(rows, eval_dataset=section), "--no-tokenizer", "--json"))
    assert found.startswith(reason)


def test_pairs_may_be_held_out_from_pairs(inspect, tmp_path):
    write_jsonl(tmp_path / "pairs.jsonl", [{"prompt": "q", "chosen": "a", "rejected": "b"}])
    assert inspect("pairs.jsonl", "eval_dataset.source=pairs.jsonl").status == 0


def test_held_out_rows_are_not_cut(inspect, rows, tiny_lm, tmp_path):
    write_jsonl(tmp_path / "test.jsonl", [pair("a long question " * 100)])
    overrides = ["transform.max_seq_len=128", "eval_dataset.source=test.jsonl"]
    outcome = inspect(rows, *overrides, "--model", tiny_lm, "--json")
    trained, evaluated = (split["tokens"] for split in outcome.json["splits"])
    assert outcome.status == 0
    assert (trained["max_seq_len"], evaluated["max_seq_len"]) == (128, None)
    assert evaluated["total"] > 128


def test_settings_that_do_not_fit_the_rows_are_problems(inspect, write_config, rows):
    (reason,) = reasons(inspect(write_config(rows, {"streaming": True}), "--json"))
    assert reason.startswith("a streaming dataset needs a store")
    (reason,) = reasons(inspect(write_config(rows, mesh_encoder={"fields": ["p"]}), "--json"))
    assert reason == "mesh_encoder.fields names ['p'], but no sample has a mesh"


def test_a_list_of_files_is_told_what_to_write(inspect, write_config, rows):
    (reason,) = reasons(inspect(write_config(rows), "dataset.source=[a.jsonl,b.jsonl]", "--json"))
    assert reason.endswith("name their folder as the source")


def test_a_tag_without_its_image_warns(inspect, tmp_path):
    chats = [
        {"conversations": [{"from": "human", "value": text}, {"from": "gpt", "value": "<image>"}]}
        for text in ("Name a tag.", "<image>\nWhat is this?")
    ]
    outcome = inspect(write_jsonl(tmp_path / "chats.jsonl", chats), "--json")
    assert outcome.remarks("warnings") == {"unused_tag": [(1, None, None)]}


def test_ids_that_the_tokenizer_lacks_are_shown(inspect, tiny_lm, tmp_path):
    def other_model(sample):
        return {"tokens": [900_000, 900_001], "mask": [True, False]}

    mmdata.prepare(mmdata.instruct_dataset(other_model, source=[pair("q")]), tmp_path / "store")
    assert "TRAINED | <unknown id 900001>" in inspect("store", "--model", tiny_lm).out

import json

import pytest
from typer.testing import CliRunner

import mmdata
from mmdata.cli.main import app
from tests.samples import bytes_transform, write_jsonl

CHAT = {"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]}
OPENAI = {"conversation_column": "messages", "conversation_style": "openai"}
COMPLETION = {"prompt": "q", "completion": "a"}
TRL = {"column_map": {"input": "prompt", "output": "completion"}}
LAYOUTS = [
    (mmdata.instruct_dataset, TRL, COMPLETION, "label", [True, False, True]),
    (mmdata.instruct_dataset, TRL, COMPLETION, "Label", ["TRUE", "FALSE", "TRUE"]),
    (mmdata.chat_dataset, OPENAI, CHAT, "label", [None, False, True]),
    (mmdata.chat_dataset, OPENAI, CHAT, "kto_tag", [True, False, True]),
    (mmdata.instruct_dataset, {}, {"input": "q", "output": "a"}, "kto_tag", [1, 0, 1]),
]


@pytest.mark.parametrize(("builder", "options", "row", "column", "marks"), LAYOUTS)
def test_bad_answers_are_refused_at_once_or_left_out(builder, options, row, column, marks):
    options = options | {"source": [row | {column: mark} for mark in marks]}
    with pytest.raises(mmdata.DataError, match="on_error") as caught:
        builder(bytes_transform, **options)
    assert (caught.value.code, caught.value.row, caught.value.column) == ("marked_bad", 1, column.lower())
    with pytest.warns(UserWarning, match="skipped 1"):
        assert len(builder(bytes_transform, on_error="skip", **options)) == 2
    assert len(builder(bytes_transform, filter_fn=lambda row: row[column] != marks[1], **options)) == 2
    with pytest.raises(mmdata.DataError, match="marks its answer as bad"):
        list(builder(bytes_transform, streaming=True, **options))


@pytest.mark.parametrize(
    ("builder", "options", "row", "text"),
    [
        (
            mmdata.instruct_dataset,
            {"column_map": {"output": "label"}},
            {"input": "q", "label": False},
            b"qfalse",
        ),
        (mmdata.instruct_dataset, {}, {"input": "q", "output": "no", "label": False}, b"qno"),
        (mmdata.instruct_dataset, TRL, COMPLETION | {"label": 0}, b"qa"),
        (mmdata.chat_dataset, OPENAI, CHAT | {"label": "negative"}, b"qa"),
        (mmdata.chat_dataset, OPENAI | {"column_map": {"label": None}}, CHAT | {"label": False}, b"qa"),
    ],
)
def test_a_label_that_is_the_answer_or_a_class_is_no_mark(builder, options, row, text):
    assert bytes(builder(bytes_transform, source=[row], **options)[0]["tokens"]) == text


@pytest.mark.parametrize("row", [CHAT, COMPLETION])
def test_inspect_lists_the_marked_rows(tmp_path, row):
    file = write_jsonl(tmp_path / "rows.jsonl", [row | {"label": mark} for mark in (False, True, False)])
    result = CliRunner().invoke(app, ["inspect", str(file), "--json"])
    (problem,) = json.loads(result.stdout)["problems"]
    assert (result.exit_code, problem["code"]) == (1, "marked_bad")
    assert [each["row"] for each in problem["rows"]] == [0, 2]

"""What saving rows as Parquet, CSV or JSON does to them, and mistakes in a builder's arguments."""

import json

import datasets
import pyarrow
import pyarrow.parquet
import pytest

import mmdata
from mmdata import DataError
from tests.builders.support import Tokenizer, openai, shown
from tests.samples import write_jsonl

pytestmark = pytest.mark.usefixtures("media")

QA = {"input": "Q", "output": "A"}


def calling(arguments):
    turn = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": arguments}}]}
    tools = [{"name": "f", "parameters": {"properties": {key: {"type": "any"} for key in arguments}}}]
    return {"conversations": [*openai("Q"), turn], "tools": tools}


def test_nulls_that_parquet_adds_are_not_trained():
    given = [{"side": 1, "at": {"x": 0}}, {"city": "Oslo", "at": {"y": 1}}]
    rows = [calling(arguments) for arguments in given]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "calls.parquet")
    dataset = mmdata.multimodal_chat_dataset(Tokenizer(), source="calls.parquet")
    for index, arguments in enumerate(given):
        assert json.loads(dataset.messages(index)[1].text_content) == {"name": "f", "arguments": arguments}
        assert dataset.conversation(index)["tools"] == rows[index]["tools"]


def test_null_argument_in_json_is_kept(media):
    source = write_jsonl(media / "calls.jsonl", [calling({"side": None})])
    (_, call) = mmdata.multimodal_chat_dataset(Tokenizer(), source=source).messages(0)
    assert call.text_content == '{"name": "f", "arguments": {"side": null}}'


def test_nan_is_not_a_text():
    rows = [{"texts": [{"user": "Q", "assistant": float("nan")}]}]
    with pytest.raises(DataError, match="missing or null"):
        mmdata.the_cauldron_dataset(Tokenizer(), source=rows)[0]


def test_header_of_a_second_file_is_no_sample(media):
    (media / "joined.csv").write_bytes("\ufeffinput,output\nQ,A\n".encode() * 2)
    with pytest.raises(DataError, match=r"row 1.*repeats the header"):
        mmdata.instruct_dataset(Tokenizer(), source="joined.csv")


def test_file_url(media):
    (media / "red.png").rename(file := media / "a b.png")
    dataset = mmdata.vqa_dataset(Tokenizer(), source=[{**QA, "image": file.as_uri()}])
    assert shown(dataset.messages(0)) == ["[red]Q", "A"]


def test_column_map_adds_to_a_presets_own():
    rows = [{"dialogue": "Q", "gist": "A"}]
    dataset = mmdata.samsum_dataset(Tokenizer(), source=rows, column_map={"output": "gist"})
    assert shown(dataset.messages(0)) == ["Q", "A"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"source": [{**QA, "image": {"bytes": "iVBOR", "path": None}}]}, "row 0, column 'image'.*data URL"),
        ({"source": [{**QA, 0: "x"}]}, "name must be a text"),
        ({"filter_fn": "mine.keep"}, "filter_fn must be a function"),
        ({"column_map": ["input"]}, "column_map must be a dict"),
    ],
)
def test_mistake_is_a_data_error(options, reason):
    with pytest.raises(DataError, match=reason):
        mmdata.grammar_dataset(Tokenizer(), **{"source": [QA], **options})[0]


def test_struct_with_nulls_can_be_stored(media):
    rows = [{**QA, "about": {"a": 1}}, {**QA, "about": {"b": 2}}]
    dataset = mmdata.SFTDataset(
        source=datasets.Dataset.from_list(rows),
        message_transform=lambda row: {**mmdata.InputOutputToMessages()(row), "about": row["about"]},
        model_transform=Tokenizer(),
    )
    assert mmdata.prepare(dataset, media / "store")[0] == dataset[0]

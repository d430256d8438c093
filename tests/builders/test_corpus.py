"""Every real file of rows, against a plain reading of its JSON."""

import json

import pytest
from PIL import Image

import mmdata
from tests.builders.support import Tokenizer, shown, trained
from tests.samples import RED

ROLES = {
    "system": "system",
    "human": "user",
    "gpt": "assistant",
    "function_call": "assistant",
    "observation": "ipython",
}
CHATS = ["chat_tiny.json", "glaive_toolcall_en_demo.json"]
COCO = "coco2014_val_gpt4_qa_30x3.jsonl"


def read(corpus, name):
    file = corpus / "rows" / name
    lines = file.read_text().splitlines()
    return file, list(map(json.loads, lines)) if name == COCO else json.loads(file.read_text())


def test_no_file_is_left_untested(corpus):
    tested = {*CHATS, COCO, "instruct_tiny.json", "hh_rlhf_tiny.json", "dpo_en_demo.json"}
    assert {file.name for file in (corpus / "rows").glob("*.json*")} == tested


@pytest.mark.parametrize("name", CHATS)
@pytest.mark.slow
def test_conversations_with_their_calls_and_tools(corpus, name):
    def keeping_all(sample):
        return {**sample, "tokens": [0], "mask": [False]}

    file, rows = read(corpus, name)
    dataset = mmdata.chat_dataset(
        keeping_all, source=file, conversation_column="conversations", conversation_style="sharegpt"
    )
    for sample, row in zip(dataset, rows, strict=True):
        assert sample.get("tools", []) == json.loads(row.get("tools", "[]"))
        assert [(m.role, m.text_content, m.ipython, m.masked) for m in sample["messages"]] == [
            (ROLES[t["from"]], t["value"], t["from"] == "function_call", ROLES[t["from"]] != "assistant")
            for t in row["conversations"]
        ]


def test_instructions(corpus):
    file, rows = read(corpus, "instruct_tiny.json")
    dataset = mmdata.instruct_dataset(
        Tokenizer(), source=file, column_map={"input": "instruction", "output": "response"}
    )
    assert [shown(dataset.messages(i)) for i in range(len(dataset))] == [
        [r["instruction"], r["response"]] for r in rows
    ]


def test_questions_about_images(corpus, tmp_path):
    file, rows = read(corpus, COCO)
    for row in rows:
        Image.new("RGB", (1, 1), RED).save(tmp_path / row["image"], "png")
    dataset = mmdata.vqa_dataset(
        Tokenizer(), source=file, column_map={"input": "instruction"}, image_dir=tmp_path
    )
    assert [shown(dataset.messages(i)) for i in range(len(dataset))] == [
        [f"[red]{r['instruction']}", r["output"]] for r in rows
    ]


@pytest.mark.parametrize("side", ["chosen", "rejected"])
@pytest.mark.parametrize("name", ["hh_rlhf_tiny.json", "dpo_en_demo.json"])
def test_pairs(corpus, name, side):
    file, rows = read(corpus, name)
    dataset = mmdata.preference_dataset(Tokenizer(), source=file, masking_strategy="train_on_last")
    for sample, row in zip(dataset, rows, strict=True):
        turns = [*row["conversations"], row[side]] if "conversations" in row else row[side]
        texts = [turn.get("value") or turn["content"] for turn in turns]
        assert bytes(sample[f"{side}_input_ids"]).decode() == "".join(texts)
        assert trained(sample[f"{side}_labels"]) == texts[-1]

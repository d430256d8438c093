import base64
import csv
import json

import datasets
import pytest
from torch.utils.data import IterableDataset

from mmdata import (
    DataError,
    DomainMesh,
    OpenAIToMessages,
    ShareGPTToMessages,
    Transform,
    chat_dataset,
    multimodal_chat_dataset,
)
from tests.builders.support import Tokenizer, openai, sharegpt, shown, trained
from tests.samples import bytes_transform, strip, write_jsonl

pytestmark = pytest.mark.usefixtures("media")

IMAGE, MESH = {"type": "image"}, {"type": "mesh"}


def text(content):
    return {"type": "text", "text": content}


def build(turns, columns=None, **options):
    return multimodal_chat_dataset(
        bytes_transform, source=[{"conversations": turns, **(columns or {})}], **options
    )


def open_chat(source, **options):
    return chat_dataset(
        Tokenizer(), source=source, conversation_column="chat", conversation_style="openai", **options
    )


@pytest.mark.parametrize("style", [sharegpt, openai])
@pytest.mark.parametrize(
    ("texts", "columns", "expected"),
    [
        (["<image>\nQ", "A"], {"image": "red.png"}, ["[red]\nQ", "A"]),
        (["Q<point>", "A"], {"meshes": ["short.ply"]}, ["Q[2]", "A"]),
        (
            ["<mesh><image>", "A", "<image> or <point>?", "B"],
            {"images": ["red.png", "blue.png"], "meshes": ["long.ply", "short.ply"]},
            ["[40][red]", "A", "[blue] or [2]?", "B"],
        ),
        (["Q", "A", "R", "B"], {"mesh": "short.ply", "image": "red.png"}, ["[red][2]Q", "A", "R", "B"]),
        (["Q<mesh>", "A"], {"mesh": "short.ply", "image": "red.png"}, ["[red]Q[2]", "A"]),
        (["<image>", "Use <image> or <mesh>."], {"image": "red.png"}, ["[red]", "Use <image> or <mesh>."]),
        (["Is <image> <mesh>?", "A"], {"image": None, "meshes": []}, ["Is <image> <mesh>?", "A"]),
        (["Q", 4], {}, ["Q", "4"]),
    ],
)
def test_tags_place_the_media_of_the_columns(style, texts, columns, expected):
    assert shown(build(style(*texts), columns).messages(0)) == expected


@pytest.mark.parametrize(
    ("contents", "columns", "expected"),
    [
        (
            [[IMAGE, text("<image>?"), MESH], [text("A"), IMAGE]],
            {"images": ["red.png", "blue.png"], "mesh": "short.ply"},
            ["[red]<image>?[2]", "A[blue]"],
        ),
        (
            [[{**IMAGE, "index": 1}, {**IMAGE, "index": 0}], "A"],
            {"images": ["red.png", "blue.png"]},
            ["[blue][red]", "A"],
        ),
        (
            [[{"type": "image_url", "image_url": {"url": "red.png"}}, text("<image>")], "A"],
            {},
            ["[red]<image>", "A"],
        ),
        (
            [[{"type": "image_url", "image_url": "red.png"}, {**MESH, "path": "short.ply"}], "A"],
            {},
            ["[red][2]", "A"],
        ),
        ([[{**IMAGE, "image": "red.png"}, IMAGE], "A"], {"image": "blue.png"}, ["[red][blue]", "A"]),
        ([[{**MESH, "content": strip(3)}, {"type": "text", "content": "Q"}], "A"], {}, ["[3]Q", "A"]),
    ],
)
def test_typed_parts_hold_media_or_mark_their_place(contents, columns, expected):
    assert shown(OpenAIToMessages()({"messages": openai(*contents), **columns})["messages"]) == expected


def test_typed_parts_in_base64(media):
    data = base64.b64encode((media / "red.png").read_bytes()).decode()
    parts = [{"type": "input_image", "image_url": f"data:image/png;base64,{data}"}, {**IMAGE, "base64": data}]
    assert shown(build(openai(parts, "A")).messages(0)) == ["[red][red]", "A"]


def test_a_domain_is_a_mesh():
    domain = DomainMesh(strip(2), {"wall": strip(1)})
    assert build(sharegpt("<mesh>", "A"), {"mesh": domain})[0]["meshes"] == [domain]


def test_own_tags_and_a_medium_that_is_left_out():
    columns = {"image": "red.png", "mesh": "short.ply"}
    tagged = build(sharegpt("<image>(.)<3d>", "A"), columns, image_tag="(.)", mesh_tag="<3d>")
    assert shown(tagged.messages(0)) == ["<image>[red][2]", "A"]
    left_out = build(openai([IMAGE, text("<image><mesh>")], "A"), columns, column_map={"image": None})
    assert shown(left_out.messages(0)) == ["<image>[2]", "A"]


@pytest.mark.parametrize(
    ("turns", "columns", "reason"),
    [
        (sharegpt("<image><image>", "A"), {"image": "red.png"}, "<image> tags is 2, .* count is 1"),
        (sharegpt("<point>", "A"), {"meshes": ["short.ply"] * 2}, "<point> tags is 1, .* count is 2"),
        (sharegpt("<image><mesh>", "A"), {"image": "red.png"}, "tags is 1, but the row's mesh count is 0"),
        (openai([IMAGE], "A"), {}, "image parts is 1, .* count is 0"),
        (openai([{**IMAGE, "index": 1}], "A"), {"image": "red.png"}, r"indices \[1\]"),
        (openai([{"type": "input_audio"}], "A"), {}, "turn 0: unknown part type 'input_audio'"),
        (openai("Q", None), {}, "turn 1: .* missing or null"),
        ([{"from": "humna", "value": "Q"}], {}, "Did you mean 'human'"),
        ([{"speaker": "user", "text": "Q"}], {}, "no 'role' or 'from'"),
        (["Q", "A"], {}, "turn 0: expected a dict"),
        ("Q and A", {}, "cannot read the turns as JSON"),
        ({"role": "user"}, {}, "must be a list"),
        ([{"from": "function_call", "value": "area(2)"}], {}, "cannot read the tool call"),
        ([{"from": "function_call", "value": '{"arguments": {}}'}], {}, "dict of 'name'"),
        ([{"role": "user", "tool_calls": [{"name": "f"}]}], {}, "only the assistant"),
        ([{"from": "gpt", "value": "A"}], {"image": "red.png"}, "no user turn"),
    ],
)
def test_bad_conversation_names_its_row_and_column(turns, columns, reason):
    rows = [{"chat": sharegpt("Q", "A")}, {"chat": turns, **columns}]
    with pytest.raises(DataError, match=reason) as caught:
        open_chat(rows)[1]
    assert (caught.value.row, caught.value.column) == (1, "chat")


def test_a_tag_that_is_given_must_be_used():
    with pytest.raises(DataError, match="<image> tags is 0"):
        ShareGPTToMessages()({"conversations": sharegpt("Q", "A"), "image": "red.png"})


@pytest.mark.parametrize(
    ("options", "tokens", "expected"),
    [
        ({}, "SQARB", "AB"),
        ({"train_on_input": False}, "SQARB", "AB"),
        ({"masking_strategy": "train_on_last"}, "SQARB", "B"),
        ({"masking_strategy": "train_on_all"}, "SQARB", "QARB"),
        ({"train_on_input": True}, "SQARB", "SQARB"),
        ({"train_on_input": True, "new_system_prompt": "N"}, "NQARB", "QARB"),
    ],
)
def test_what_is_trained(options, tokens, expected):
    turns = [{"from": "system", "value": "S"}, *sharegpt("Q", "A", "R", "B")]
    for sample in (build(turns, **options)[0], open_chat([{"chat": turns}], **options)[0]):
        assert (bytes(sample["tokens"]).decode(), trained(sample["labels"])) == (tokens, expected)


def test_weight_0_masks_an_answer_but_not_a_question():
    turns = sharegpt("Q", "A", "R", "B")
    turns[0]["weight"] = turns[1]["weight"] = 0
    assert trained(build(turns, train_on_input=True)[0]["labels"]) == "QRB"


def test_system_column_is_read_when_it_is_mapped():
    turns, columns = sharegpt("Q", "A"), {"system": "S"}
    with pytest.warns(UserWarning, match="'system' is not read"):
        assert shown(build(turns, columns).messages(0)) == ["Q", "A"]
    assert shown(build(turns, columns, column_map={"system": "system"}).messages(0)) == ["S", "Q", "A"]


def test_nothing_is_lost_without_notice():
    with pytest.raises(DataError, match="would replace a system message that holds"):
        build(
            [{"from": "system", "value": "<image>"}, *sharegpt("Q", "A")],
            {"image": "red.png"},
            new_system_prompt="N",
        )[0]
    with pytest.warns(UserWarning, match="reasoning_content"):
        build([*openai("Q"), {"role": "assistant", "content": "A", "reasoning_content": "Hm."}])[0]


def test_parallel_calls_follow_their_prose_and_replies_follow_their_calls():
    calls = [
        {"id": "a", "type": "function", "function": {"name": "f", "arguments": '{"x": "é"}'}},
        {"id": "b", "type": "function", "function": {"name": "g", "arguments": ""}},
    ]
    turns = [
        *openai("Q"),
        {"role": "assistant", "content": "Wait.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "b", "content": "G"},
        {"role": "tool", "tool_call_id": "a", "content": "F"},
        {"role": "assistant", "content": "A", "tool_calls": []},
    ]
    assert [(m.role, m.text_content, m.masked, m.ipython, m.eot) for m in build(turns).messages(0)] == [
        ("user", "Q", True, False, True),
        ("assistant", "Wait.", False, False, False),
        (
            "assistant",
            '[{"name": "f", "arguments": {"x": "é"}}, {"name": "g", "arguments": {}}]',
            False,
            True,
            True,
        ),
        ("ipython", "F", True, False, True),
        ("ipython", "G", True, False, True),
        ("assistant", "A", False, False, True),
    ]


def test_last_turn_is_trained_whole_when_it_is_prose_and_a_call():
    call = '{"name": "f", "arguments": {}}'
    turns = [*sharegpt("Q", "A", "R", "Wait."), {"from": "function_call", "value": call}]
    assert trained(build(turns, masking_strategy="train_on_last")[0]["labels"]) == f"Wait.{call}"


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ('[{"name": "f"}]', [{"name": "f"}]),
        ([{"name": "f"}], [{"name": "f"}]),
        ("[]", None),
        ("", None),
        (None, None),
    ],
)
def test_tools_travel_beside_the_messages(cell, expected):
    assert OpenAIToMessages()({"messages": openai("Q", "A"), "tools": cell}).get("tools") == expected


def test_every_kind_of_file_gives_the_same_messages(media):
    rows = [
        {"chat": openai([IMAGE, text("Q")], [text("A")]), "image": "red.png"},
        {"chat": openai([text("R")], [text("B")]), "image": None},
    ]
    datasets.Dataset.from_list(rows).to_parquet(media / "a.parquet")
    with (media / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("Chat", "Image"), *((json.dumps(r["chat"]), r["image"]) for r in rows)])
    for source in (write_jsonl(media / "a.jsonl", rows), media / "a.parquet", media / "a.csv"):
        dataset = open_chat(source)
        assert [shown(dataset.messages(index)) for index in range(2)] == [["[red]Q", "A"], ["R", "B"]]


def test_rows_are_left_as_they_were():
    row = {"chat": openai([IMAGE, text("Q")], "A"), "images": ["red.png"]}
    before = json.dumps(row)
    dataset = open_chat([row])
    assert dataset[0] == dataset[0]
    assert json.dumps(row) == before


def test_streaming_gives_the_same_samples():
    rows = [{"chat": openai("Q", str(index))} for index in range(3)]
    stream = open_chat(rows, streaming=True)
    assert isinstance(stream, IterableDataset)
    assert list(stream) == list(open_chat(rows))


def test_tokenizer_that_inherits_the_protocols_empty_call():
    class Inheriting(Tokenizer, Transform):
        pass

    dataset = multimodal_chat_dataset(Inheriting(), source=[{"conversations": sharegpt("Q", "A")}])
    assert dataset[0]["labels"] == [-100, 65]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"conversation_style": "sharegtp"}, "Did you mean 'sharegpt'"),
        ({"conversation_column": "chats"}, "Did you mean 'chat'"),
        ({"column_map": {"tools": "functions"}}, "column 'functions'"),
        ({"image_tag": ""}, "a tag must be a text"),
        ({"tokenizer": Tokenizer}, "is a class"),
        ({"tokenizer": "org/model"}, "HuggingFaceTransform"),
        ({"tokenizer": None}, "no tokenize_messages"),
    ],
)
def test_mistakes_are_refused_on_opening(options, reason):
    usual = {"tokenizer": Tokenizer(), "conversation_column": "chat", "conversation_style": "openai"}
    with pytest.raises(DataError, match=reason):
        chat_dataset(source=[{"chat": openai("Q", "A")}], **usual | options)

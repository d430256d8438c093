import pickle

import datasets
import numpy as np
import pytest
import torch
from PIL import Image

from mmdata import (
    DataError,
    InputOutputToMessages,
    Message,
    SFTDataset,
    multimodal_instruct_dataset,
    vqa_dataset,
)
from mmdata.transforms import SampleCells
from tests.samples import BLUE, COLUMN_MAP, RED, bytes_transform, strip, write_jsonl

QA = {"input": "Q", "output": "A"}


def build(source, transform=bytes_transform, **options):
    return multimodal_instruct_dataset(transform, source=source, **options)


def colours(message):
    return [image.getpixel((0, 0)) for image in message.get_media()]


def test_labels_are_aligned_with_tokens():
    (sample,) = build([{"input": "ab", "output": "cd"}])
    expected = {
        "tokens": [97, 98, 99, 100],
        "mask": [True, True, False, False],
        "labels": [-100, -100, 99, 100],
    }
    assert sample == {**expected, "meshes": []}


def test_user_message_holds_images_then_meshes_then_text(rows_file):
    dataset = build(rows_file, column_map=COLUMN_MAP)
    questions = [dataset.messages(index)[0] for index in range(5)]
    assert [[part["type"] for part in question.content] for question in questions] == [
        ["image", "mesh", "text"],
        ["image", "text"],
        ["mesh", "text"],
        ["text"],
        ["image", "image", "mesh", "mesh", "text"],
    ]
    assert colours(questions[4]) == [BLUE, RED]
    assert [sample["meshes"] for sample in dataset] == [
        [strip(40)],
        [],
        [strip(2)],
        [],
        [strip(40), strip(2)],
    ]
    assert dataset.messages(2)[1].text_content == "2"


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({}, [-100, -100, 65]),
        ({"masking_strategy": "train_on_last"}, [-100, -100, 65]),
        ({"masking_strategy": "train_on_all"}, [-100, 81, 65]),
        ({"train_on_input": True}, [-100, 81, 65]),
    ],
)
def test_system_prompt_comes_first_and_is_never_trained(options, labels):
    (sample,) = build([QA], new_system_prompt="S", **options)
    assert (sample["tokens"], sample["labels"]) == ([83, 81, 65], labels)


def test_transform_in_torchtunes_manner_works(rows_file):
    class Tokenizer:
        def __call__(self, sample, inference=False):
            messages = sample.pop("messages")
            sample["encoder_input"] = {"sizes": [image.size for m in messages for image in m.get_media()]}
            sample["tokens"] = torch.tensor([len(message.text_content) for message in messages])
            sample["mask"] = np.array([message.masked for message in messages])
            return sample

    sample = vqa_dataset(Tokenizer(), source="json", data_files=str(rows_file), column_map=COLUMN_MAP)[0]
    assert sample == {
        "encoder_input": {"sizes": [(40, 20)]},
        "tokens": [5, 10],
        "mask": [True, False],
        "labels": [-100, 10],
        "meshes": [strip(40)],
    }


def test_own_message_transform():
    def to_messages(row):
        return {"messages": [Message("user", row["a"], masked=True), Message("assistant", row["b"])]}

    dataset = SFTDataset(
        source=[{"a": "x", "b": "y"}], message_transform=to_messages, model_transform=bytes_transform
    )
    assert dataset[-1]["labels"] == [-100, 121]
    with pytest.raises(IndexError):
        dataset[1]


def test_media_cells_of_every_kind(rows_file):
    png, ply = rows_file.parent / "red.png", rows_file.parent / "short.ply"
    red = Image.open(png).convert("RGBA")
    images = [png, png.read_bytes(), {"bytes": None, "path": str(png)}, red, np.asarray(red), None, ""]
    meshes = [str(ply), {"bytes": ply.read_bytes(), "path": "x.PLY"}, ply.read_bytes(), strip(2)]
    question, _ = InputOutputToMessages()({**QA, "images": images, "meshes": meshes})["messages"]
    assert colours(question) == [RED] * 5
    assert question.get_media("mesh") == [strip(2)] * 4


def test_image_feature_of_datasets(rows_file):
    table = datasets.Dataset.from_list([{**QA, "image": str(rows_file.parent / "red.png")}])
    assert colours(build(table.cast_column("image", datasets.Image())).messages(0)[0]) == [RED]


def test_media_is_found_beside_the_data_then_in_the_working_directory(rows_file, tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    for name in ("red.png", "sub/only.png"):
        Image.new("RGB", (1, 1), BLUE).save(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    file = write_jsonl(rows_file.parent / "a.jsonl", [{**QA, "image": ["red.png", "sub\\only.png"]}])
    assert colours(build(file).messages(0)[0]) == [RED, BLUE]
    assert colours(build(file, image_dir=".").messages(0)[0]) == [BLUE, BLUE]


def test_headers_match_whatever_their_case_and_a_medium_can_be_left_out():
    row = {" Input": "Q", "OUTPUT": "A", "Mesh": strip(1), "image": "missing.png"}
    (sample,) = build([row], column_map={"image": None})
    assert (sample["tokens"], sample["meshes"]) == ([81, 65], [strip(1)])


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"column_map": {**COLUMN_MAP, "image": "pictures"}}, "column 'pictures'.*Did you mean 'picture'"),
        ({"column_map": {**COLUMN_MAP, "mesh_": "geometry"}}, "key 'mesh_'. Did you mean 'mesh'"),
        ({"column_map": None}, "column 'input'.*There are: 'question', 'answer'"),
        ({"column_map": {"input": "question", "output": "answer"}, "mesh_dir": "."}, "column 'mesh'"),
        ({"masking_strategy": "train_on_asistant"}, "Did you mean 'train_on_assistant'"),
        ({"masking_strategy": "train_on_all", "train_on_input": False}, "contradicts"),
        ({"on_error": "ignore"}, "'raise' or 'skip'"),
        ({"packed": True}, "set max_seq_len on the model transform"),
    ],
)
def test_mistakes_are_refused_when_the_dataset_is_built(rows_file, options, reason):
    with pytest.raises(DataError, match=reason):
        build(rows_file, **{"column_map": COLUMN_MAP, **options})


@pytest.mark.parametrize(
    ("row", "column", "file", "reason"),
    [
        ({**QA, "image": "gone.png"}, "image", "gone.png", "no such file"),
        ({**QA, "image": "short.ply"}, "image", "short.ply", "not an image"),
        ({**QA, "mesh": "gone.ply"}, "mesh", "gone.ply", "no such file"),
        ({**QA, "mesh": 3}, "mesh", "a.jsonl", "expected a path"),
        ({"input": "Q", "output": None}, "output", "a.jsonl", "missing or null"),
        ({"input": "Q", "output": " "}, "output", "a.jsonl", "empty"),
        ({"input": "Q", "output": ["A"]}, "output", "a.jsonl", "holds a list"),
        ({"output": "A"}, "input", "a.jsonl", "no such column"),
    ],
)
def test_bad_row_is_named_with_its_column_and_file(rows_file, row, column, file, reason):
    dataset = build(write_jsonl(rows_file.parent / "a.jsonl", [QA, row]))
    with pytest.raises(DataError, match=reason) as caught:
        dataset[1]
    assert (caught.value.row, caught.value.column, caught.value.file) == (
        1,
        column,
        str(rows_file.parent / file),
    )


def test_skipping_is_counted_and_the_length_stays_true(tmp_path):
    lines = ['{"input": "a", "output": "1"}', "{broken", '{"input": "b"}', '{"input": "c", "output": "3"}']
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    with pytest.warns(UserWarning, match="skipped 2 of 4 rows"):
        dataset = build(tmp_path / "a.jsonl", on_error="skip")
    assert [bytes(sample["tokens"]) for sample in dataset] == [b"a1", b"c3"]
    assert [error.row for error in dataset.skipped] == [1, 2]


@pytest.mark.parametrize(
    ("output", "error", "reason"),
    [
        ({"input_ids": [1]}, TypeError, "'tokens' and 'mask'"),
        ({"tokens": [1, 2], "mask": [True]}, DataError, "2 tokens, but a mask of 1"),
        ({"tokens": [[1]], "mask": [True]}, DataError, "flat list of integers"),
        ({"tokens": [1.5], "mask": [True]}, DataError, "flat list of integers"),
        ({"tokens": [1], "mask": [-100]}, DataError, "other than true and false"),
    ],
)
def test_bad_output_of_a_model_transform(output, error, reason):
    with pytest.raises(error, match=reason):
        build([QA], lambda sample: output)[0]


def test_random_draws_depend_on_seed_epoch_and_row_alone():
    rows = [{**QA, "id": index, "meshes": [strip(5000)] * 2} for index in range(3)]

    def draws(epoch=0, **options):
        dataset = pickle.loads(pickle.dumps(build(rows, mesh_transform=SampleCells(2), **options)))
        dataset.set_epoch(epoch)
        return [int(mesh.point_data["heat"][0]) for sample in dataset for mesh in sample["meshes"]]

    assert draws() == draws()
    assert draws(filter_fn=lambda row: row["id"] > 0) == draws()[2:]
    assert len({*draws(), *draws(epoch=1), *draws(seed=1)}) == 18

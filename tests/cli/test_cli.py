import json
import subprocess
import sys
from collections import Counter
from itertools import product

import pytest
import torch
import yaml

from mmdata import read_mesh
from mmdata.training import demo_data


@pytest.fixture(autouse=True)
def small_demo(monkeypatch):
    monkeypatch.setattr(demo_data, "_SPLITS", {"train": (32, 8), "test": (16, 4)})


def rows(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_module_prints_help():
    text = subprocess.check_output([sys.executable, "-m", "mmdata", "--help"], text=True)
    assert "Fine-tune a model as a config says" in text


def test_demo_data_is_seeded_balanced_and_held_out(command, tmp_path):
    assert (
        command("demo", tmp_path / "a", "--data-only") == command("demo", tmp_path / "b", "--data-only") == 0
    )
    files = contents(tmp_path / "a")
    assert files == contents(tmp_path / "b")
    assert len(set(files.values())) == len(files) == 48 + 12 + 3
    train, test = rows(tmp_path / "a" / "train.jsonl"), rows(tmp_path / "a" / "test.jsonl")
    assert list(Counter(row["answer"] for row in train).values()) == [2] * 16
    for column in ("picture", "geometry"):
        assert not {row[column] for row in train} & {row[column] for row in test}
    assert not any(word in row["question"] for row in train for word in row["answer"].split())
    assert list(read_mesh(tmp_path / "a" / train[0]["geometry"]).point_data.keys()) == ["temperature"]


def test_demo_trains_and_its_config_works_moved_and_from_elsewhere(command, tmp_path, tiny_vlm, capsys):
    tile = "{longest_edge: 32}"
    tiny = f"transform.processor_kwargs={{size: {tile}, max_image_size: {tile}, image_seq_len: 4}}"
    overrides = [f"model={tiny_vlm}", tiny, "training.max_steps=2"]
    assert command("demo", tmp_path / "demo", *overrides) == 0
    metrics = json.loads((tmp_path / "demo" / "metrics.json").read_text())
    scores = product(("exact_match", "vqa_accuracy", "loss"), ("", "_images_shuffled", "_meshes_shuffled"))
    assert metrics.keys() == {"exact_match_before", "train_loss", *map("".join, scores)}
    assert capsys.readouterr().out.count("answered") == 6

    moved = (tmp_path / "demo").rename(tmp_path / "moved é")
    assert command("train", moved / "config.yaml", *overrides, "training.output_dir=${config_dir}/again") == 0
    assert json.loads((moved / "again" / "metrics.json").read_text()) == metrics


@pytest.mark.parametrize(
    ("capabilities", "has_gpu", "bf16"),
    [
        ({"avx512_bf16": True}, False, True),
        ({"avx512_bf16": True}, True, None),
        ({"avx512_bf16": False}, False, None),
        ({"neon": True}, False, None),
    ],
)
def test_demo_asks_for_bf16_only_on_a_cpu_that_has_it(tmp_path, monkeypatch, capabilities, has_gpu, bf16):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    config = yaml.safe_load(demo_data.write_demo_data(tmp_path).read_text())
    assert config["training"].get("bf16") is bf16


def test_demo_leaves_a_users_folder_alone(command, tmp_path, capsys):
    (tmp_path / "config.yaml").write_text("mine")
    assert command("demo", tmp_path, "--data-only") == 1
    assert "new or empty folder" in capsys.readouterr().err
    assert list(contents(tmp_path).values()) == [b"mine"]


def test_errors_are_plain_text_without_a_traceback(command, tmp_path, capsys):
    (tmp_path / "a.yaml").write_text('"\\e[31m": ${nowhere}')
    assert command("train", tmp_path / "a.yaml") == command("train", tmp_path / "none.yaml") == 1
    printed = capsys.readouterr().err
    assert printed.startswith(f"Error: file '{tmp_path / 'a.yaml'}': ")
    assert "\\x1b[31m" in printed
    assert "\x1b" not in printed
    assert printed.endswith("cannot read the config: No such file or directory\n")


def test_missing_extra_is_named(command, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "peft", None)
    assert command("train", "config.yaml") == 1
    assert "needs peft, from the extra 'train': run `pip install '.[train]'`" in capsys.readouterr().err

import math
import random
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import mmdata
from mmdata.report.spans import decoder_of, spans_of_tokens
from mmdata.transforms import SampleCells
from tests.report.support import pair
from tests.samples import COLUMN_MAP, write_jsonl


def spread(values):
    ordered = sorted(values)
    at = {"median": 0.5, "p95": 0.95, "max": 1}
    return {"min": ordered[0]} | {name: ordered[math.ceil(q * len(ordered)) - 1] for name, q in at.items()}


def test_token_figures_equal_a_plain_count(inspect, tiny_lm, tmp_path):
    rng = random.Random(0)
    rows = [pair(f"question {n}", " ".join(["word"] * rng.randint(1, 60))) for n in range(70)]
    file = write_jsonl(tmp_path / "rows.jsonl", rows)
    outcome = inspect(file, "transform.max_seq_len=90", "--model", tiny_lm, "--json")

    dataset = mmdata.instruct_dataset(mmdata.HuggingFaceTransform(tiny_lm, max_seq_len=90), source=file)
    with warnings.catch_warnings(action="ignore"):
        samples, packs = list(dataset), mmdata.PackedDataset(dataset, max_seq_len=90)
    lengths = [len(sample["tokens"]) for sample in samples]
    cut = [row for row, sample in enumerate(samples) if sample["cut_tokens"]]
    tokens = outcome.json["splits"][0]["tokens"]
    histogram = tokens.pop("histogram")
    assert 0 < len(cut) < len(packs) < 70
    assert tokens == {
        "samples": 70,
        "total": sum(lengths),
        "trained": sum(label != -100 for sample in samples for label in sample["labels"]),
        "lengths": spread(lengths),
        "max_seq_len": 90,
        "cut_samples": len(cut),
        "cut_tokens": sum(sample["cut_tokens"] for sample in samples),
        "packing": {"length": 90, "packs": len(packs), "fill": packs.fill},
    }
    assert sum(each["count"] for each in histogram) == 70
    for each in histogram:
        assert each["count"] == sum(each["first"] <= length <= each["last"] for length in lengths)
    assert [row for row, *_ in outcome.remarks("warnings")["cut_sample"]] == cut


def test_media_figures_need_no_tokenizer(inspect, rows_file):
    transform = "dataset.mesh_transform={_component_: mmdata.transforms.SampleCells, n: 1, seed: 0}"
    report = inspect(rows_file, transform, "--json").json
    (split,) = report["splits"]
    assert (report["ok"], report["tokenizer"], split["tokens"], split["rows"]) == (True, None, None, 5)
    assert split["images"] == {
        "count": 4,
        "distinct": 2,
        "widths": spread([40, 20, 20, 40]),
        "heights": spread([20, 30, 30, 20]),
    }
    assert split["meshes"] == {
        "count": 4,
        "distinct": 2,
        "points": spread([42, 4, 42, 4]),
        "cells": spread([40, 2, 40, 2]),
        "fields": {
            "points": {"meshes": 4, "min": 0, "max": 20, "non_finite": 0},
            "point_data.heat": {"meshes": 4, "min": 0, "max": 41, "non_finite": 0},
        },
    }
    assert split["transformed_meshes"]["points"] == spread([3] * 4)


def test_a_store_has_the_figures_of_its_rows(inspect, rows_file, tiny_vlm, tmp_path):
    transform = mmdata.HuggingFaceTransform(tiny_vlm, max_seq_len=2048)
    options = {"source": rows_file, "column_map": COLUMN_MAP, "mesh_transform": SampleCells(1, seed=0)}
    mmdata.prepare(mmdata.vqa_dataset(transform, **options), tmp_path / "store")
    override = "dataset.mesh_transform={_component_: mmdata.transforms.SampleCells, n: 1, seed: 0}"
    (built,) = inspect(rows_file, override, "--samples", 5, "--model", tiny_vlm, "--json").json["splits"]
    arguments = ("transform.max_seq_len=2048", "--model", tiny_vlm, "--json", "--html", "page.html")
    (stored,) = inspect("store", *arguments).json["splits"]
    assert stored["tokens"] == built["tokens"]
    assert stored["image_tiles"] == built["image_tiles"] == 4
    assert stored["meshes"] == built["transformed_meshes"]
    assert [each["texts"] for each in stored["examples"]] == [each["texts"] for each in built["examples"]]
    assert 'alt="image tile"' in (tmp_path / "page.html").read_text()


def test_each_side_of_a_pair_is_a_sample(inspect, write_config, tmp_path):
    rows = write_jsonl(
        tmp_path / "pairs.jsonl", [{"prompt": "Why?", "chosen": "So.", "rejected": "Because."}]
    )
    config = write_config(rows, {"_component_": "mmdata.preference_dataset"}, objective="dpo")
    (split,) = inspect(config, "transform.max_seq_len=99", "--json").json["splits"]
    assert [split["tokens"][key] for key in ("samples", "total", "trained", "packing")] == [2, 19, 11, None]
    assert "".join(split["examples"][0]["texts"]["rejected"][1]["pieces"]) == "Because."


def test_spans_spell_the_sample_with_whole_characters(lm_transform):
    sample = mmdata.instruct_dataset(lm_transform, source=[pair("Größe ?", "龘 🦜 , aaa !")])[0]
    spans = spans_of_tokens(sample, decoder_of(lm_transform))
    assert ["".join(span.pieces) for span in spans if span.trained] == ["龘 🦜 , aaa !<|im_end|>"]
    whole = "".join(piece for span in spans for piece in span.pieces)
    assert whole == lm_transform.decode(sample["tokens"], skip_special_tokens=False)


def test_examples_come_from_all_over_and_include_a_rare_kind(inspect, rows_file):
    rows = [pair(f"q{n}", image="red.png" if n == 97 else None) for n in range(100)]
    report = inspect(write_jsonl(rows_file, rows), "--samples", 4, "--json").json
    assert [each["row"] for each in report["splits"][0]["examples"]] == [0, 25, 50, 97]


WITHOUT_EXTRAS = """
import sys
for name in ("peft", "accelerate", "torchvision"):
    sys.modules[name] = None
from mmdata.cli.main import main
assert "torch" not in sys.modules
main()
"""


@pytest.mark.slow
def test_a_config_is_inspected_offline_and_without_the_train_extra(
    rows_file, write_config, tmp_path, monkeypatch
):
    config = write_config(rows_file, {"column_map": COLUMN_MAP}, model="some/model", transform={})
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    command = [
        sys.executable,
        "-c",
        WITHOUT_EXTRAS,
        "inspect",
        config,
        "--no-tokenizer",
        "--html",
        tmp_path / "page.html",
    ]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
    assert "  images       4 (2 distinct)" in done.stdout
    assert done.stdout.endswith("No bad rows among 5. Tokens were not checked.\n")


def test_a_model_that_was_asked_for_must_load(inspect, write_config, rows_file, tmp_path):
    (tmp_path / "no_model").mkdir()
    outcome = inspect(write_config(rows_file, transform={}), "--model", tmp_path / "no_model")
    assert outcome.status == 1
    assert "Problem: cannot load the tokenizer" in outcome.out


@pytest.mark.parametrize(
    ("name", "layout", "n_rows", "n_bad"),
    [
        ("mixed.jsonl", "instruct columns", 36, 0),
        ("rows/chat_tiny.json", "ShareGPT conversations", 1, 0),
        ("rows/coco2014_val_gpt4_qa_30x3.jsonl", "instruct columns", 9, 9),  # Its images are not there.
        ("rows/dpo_en_demo.json", "preference pairs", 5, 0),
        ("rows/glaive_toolcall_en_demo.json", "ShareGPT conversations", 5, 0),
        ("rows/hh_rlhf_tiny.json", "preference pairs", 1, 0),
        ("rows/instruct_tiny.json", "instruct columns", 2, 0),
    ],
)
def test_real_files(inspect, corpus, tiny_vlm, name, layout, n_rows, n_bad):
    outcome = inspect(corpus / name, "--model", tiny_vlm, "--json")
    (split,) = outcome.json["splits"]
    assert (outcome.json["proposal"]["layout"], split["rows"], split["bad"]) == (layout, n_rows, n_bad)
    assert outcome.status == bool(n_bad)
